<?xml version="1.0" encoding="UTF-8"?>
<!-- The Java driver: one source, built once for each client (-Pjava4, -Pjava5). -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ringmq.interop</groupId>
    <artifactId>parent</artifactId>
    <version>0</version>
  </parent>
  <artifactId>driver</artifactId>

  <dependencies>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.10.1</version>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>java4</id>
      <build>
        <directory>target/java4</directory>
      </build>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-client</artifactId>
          <version>${rocketmq4.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-acl</artifactId>
          <version>${rocketmq4.version}</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>java5</id>
      <build>
        <directory>target/java5</directory>
      </build>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-client</artifactId>
          <version>${rocketmq5.version}</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
