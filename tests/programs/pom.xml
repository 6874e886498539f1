<!-- The real programs that the benchmarks profile, and the peer that they measure. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>jprof</groupId>
  <artifactId>programs</artifactId>
  <version>0</version>
  <dependencies>
    <dependency><groupId>com.h2database</groupId><artifactId>h2</artifactId><version>2.2.224</version></dependency>
    <dependency><groupId>org.apache.lucene</groupId><artifactId>lucene-core</artifactId><version>9.12.3</version></dependency>
    <dependency><groupId>org.springframework.boot</groupId><artifactId>spring-boot-starter-web</artifactId><version>3.5.16</version></dependency>
    <dependency><groupId>tools.profiler</groupId><artifactId>async-profiler</artifactId><version>4.6</version></dependency>
  </dependencies>
</project>
