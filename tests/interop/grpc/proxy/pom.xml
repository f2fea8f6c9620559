<?xml version="1.0" encoding="UTF-8"?>
<!-- Apache RocketMQ's proxy, which turns gRPC into Remoting. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ringmq.interop</groupId>
    <artifactId>parent</artifactId>
    <version>0</version>
    <relativePath>../../pom.xml</relativePath>
  </parent>
  <artifactId>grpc-proxy</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-proxy</artifactId>
      <version>${rocketmq5.version}</version>
    </dependency>
  </dependencies>
</project>
