<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of the HDFS that tools/servers runs. Nothing is built here. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>spillfold</groupId>
  <artifactId>hdfs-for-tests</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>2.8</version>
        <configuration>
          <outputDirectory>${jars}</outputDirectory>
          <artifactItems>
            <artifactItem><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-api</artifactId><version>3.5.0</version></artifactItem>
            <artifactItem><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-runtime</artifactId><version>3.5.0</version></artifactItem>
            <artifactItem><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-minicluster</artifactId><version>3.5.0</version></artifactItem>
            <artifactItem><groupId>commons-logging</groupId><artifactId>commons-logging</artifactId><version>1.3.0</version></artifactItem>
            <artifactItem><groupId>org.slf4j</groupId><artifactId>slf4j-api</artifactId><version>1.7.36</version></artifactItem>
            <artifactItem><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></artifactItem>
          </artifactItems>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
