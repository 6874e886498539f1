<!-- One compiler, which the tests both use and profile. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>jprof</groupId>
  <artifactId>languages</artifactId>
  <version>0</version>
  <dependencies>
    <dependency><groupId>${group}</groupId><artifactId>${compiler}</artifactId><version>${release}</version></dependency>
  </dependencies>
</project>
