<?xml version="1.0" encoding="UTF-8"?>
<!-- One log, on standard output, in place of the proxy's many files. -->
<configuration>
  <appender name="Output" class="ch.qos.logback.core.ConsoleAppender">
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %p %c %m%n</pattern>
    </encoder>
  </appender>
  <logger name="RocketmqProxyWatermark" level="OFF"/>
  <root level="INFO">
    <appender-ref ref="Output"/>
  </root>
</configuration>
