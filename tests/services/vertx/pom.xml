<!-- Vert.x with OpenTelemetry. The task that fetches them gives their releases. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>jprof</groupId>
  <artifactId>vertx</artifactId>
  <version>0</version>
  <dependencies>
    <dependency><groupId>io.opentelemetry</groupId><artifactId>opentelemetry-api</artifactId><version>${sdk}</version></dependency>
    <dependency><groupId>io.opentelemetry</groupId><artifactId>opentelemetry-sdk</artifactId><version>${sdk}</version></dependency>
    <dependency><groupId>io.vertx</groupId><artifactId>vertx-opentelemetry</artifactId><version>${release}</version></dependency>
    <dependency><groupId>io.vertx</groupId><artifactId>vertx-web</artifactId><version>${release}</version></dependency>
  </dependencies>
</project>
