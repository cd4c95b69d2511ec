<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>zkside</groupId>
  <artifactId>spring-neighbour</artifactId>
  <version>0</version>
  <description>A real Spring Cloud Zookeeper application for the system tests</description>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- The oldest Spring cannot read newer class files. -->
    <maven.compiler.release>11</maven.compiler.release>
  </properties>

  <!-- One for each tested version of Spring Cloud Zookeeper: mvn -P 4.3 package -->
  <profiles>
    <profile>
      <id>2.2</id>
      <properties>
        <boot.version>2.3.12.RELEASE</boot.version>
        <cloud.version>Hoxton.SR12</cloud.version>
      </properties>
    </profile>
    <profile>
      <id>4.3</id>
      <properties>
        <boot.version>3.5.16</boot.version>
        <cloud.version>2025.0.0</cloud.version>
      </properties>
      <dependencies>
        <dependency>
          <groupId>org.springframework.cloud</groupId>
          <artifactId>spring-cloud-starter-zookeeper-config</artifactId>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>5.1</id>
      <properties>
        <boot.version>4.2.0</boot.version>
        <cloud.version>2026.0.0</cloud.version>
      </properties>
    </profile>
  </profiles>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.springframework.boot</groupId>
        <artifactId>spring-boot-dependencies</artifactId>
        <version>${boot.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
      <dependency>
        <groupId>org.springframework.cloud</groupId>
        <artifactId>spring-cloud-dependencies</artifactId>
        <version>${cloud.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-web</artifactId>
    </dependency>
    <dependency>
      <groupId>org.springframework.cloud</groupId>
      <artifactId>spring-cloud-starter-zookeeper-discovery</artifactId>
    </dependency>
  </dependencies>

  <build>
    <finalName>neighbour</finalName>
    <!-- The plugins are Spring Boot 3.5's for every profile, so they are downloaded once. -->
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.1</version>
        <configuration>
          <parameters>true</parameters>
          <compilerArgs>
            <!-- classfile: the libraries name annotations that they do not ship. -->
            <arg>-Xlint:all,-classfile</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.6</version>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.4.2</version>
      </plugin>
      <plugin>
        <groupId>org.springframework.boot</groupId>
        <artifactId>spring-boot-maven-plugin</artifactId>
        <version>3.5.16</version>
        <executions>
          <execution>
            <goals>
              <goal>repackage</goal>
            </goals>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
