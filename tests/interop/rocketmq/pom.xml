<?xml version="1.0" encoding="UTF-8"?>
<!-- Apache RocketMQ's broker and name server: the peer that ringmq is checked against. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringmq.interop</groupId>
  <artifactId>rocketmq-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <rocketmq.version>5.5.0</rocketmq.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-broker</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-namesrv</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
  </dependencies>
</project>
