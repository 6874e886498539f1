<!-- The other tools that write and read JFR files. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>jprof</groupId>
  <artifactId>peers</artifactId>
  <version>0</version>
  <dependencies>
    <dependency><groupId>org.openjdk.jmc</groupId><artifactId>flightrecorder</artifactId><version>9.1.2</version></dependency>
    <dependency><groupId>tools.profiler</groupId><artifactId>async-profiler</artifactId><version>4.6</version></dependency>
    <dependency><groupId>tools.profiler</groupId><artifactId>jfr-converter</artifactId><version>4.5</version></dependency>
  </dependencies>
</project>
