<?xml version="1.0" encoding="UTF-8"?>
<!-- The driver of RocketMQ's tools, built once for each version (-Pjava4, -Pjava5). -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ringmq.interop</groupId>
    <artifactId>parent</artifactId>
    <version>0</version>
  </parent>
  <artifactId>tools</artifactId>

  <properties>
    <tools.version>${rocketmq5.version}</tools.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.10.1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${tools.version}</version>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>java4</id>
      <properties>
        <tools.version>${rocketmq4.version}</tools.version>
      </properties>
      <build>
        <directory>target/java4</directory>
      </build>
    </profile>
    <profile>
      <id>java5</id>
      <build>
        <directory>target/java5</directory>
      </build>
    </profile>
  </profiles>
</project>
