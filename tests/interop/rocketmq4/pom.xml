<?xml version="1.0" encoding="UTF-8"?>
<!-- Apache RocketMQ 4.9's broker, which writes a store for the import to read. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ringmq.interop</groupId>
    <artifactId>parent</artifactId>
    <version>0</version>
  </parent>
  <artifactId>rocketmq4-peer</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-broker</artifactId>
      <version>4.9.7</version>
    </dependency>
  </dependencies>
</project>
