<!-- One server or agent with all that it needs. The task that fetches it gives its name and release. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>jprof</groupId>
  <artifactId>library</artifactId>
  <version>0</version>
  <dependencies>
    <dependency><groupId>${group}</groupId><artifactId>${artifact}</artifactId><version>${release}</version></dependency>
  </dependencies>
</project>
