<?xml version="1.0" encoding="UTF-8"?>
<!-- Apache Kafka's broker and tools, for the comparison. `mvn compile` writes the classpath. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ringmq.interop</groupId>
    <artifactId>parent</artifactId>
    <version>0</version>
    <relativePath>../../tests/interop/pom.xml</relativePath>
  </parent>
  <artifactId>kafka-peer</artifactId>

  <properties>
    <kafka.version>4.4.0</kafka.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-tools</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
