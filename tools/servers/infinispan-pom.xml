<!-- The jars that make up an Infinispan server. The caller sets infinispan.version. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>redrive</groupId>
  <artifactId>test-cache</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.infinispan</groupId>
      <artifactId>infinispan-server-runtime</artifactId>
      <version>${infinispan.version}</version>
    </dependency>
    <dependency>
      <groupId>org.infinispan</groupId>
      <artifactId>infinispan-server-runtime</artifactId>
      <classifier>loader</classifier>
      <version>${infinispan.version}</version>
    </dependency>
  </dependencies>
</project>
