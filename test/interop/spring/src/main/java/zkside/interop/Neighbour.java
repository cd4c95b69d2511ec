package zkside.interop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.loadbalancer.LoadBalanced;
import org.springframework.context.annotation.Bean;
import org.springframework.web.client.RestTemplate;

/** An ordinary member of a Spring Cloud Zookeeper registry, for zkside to live beside. */
@SpringBootApplication
@SuppressWarnings({"deprecation", "removal"}) // RestTemplate is the client that every version has.
public class Neighbour {
    public static void main(String[] args) {
        SpringApplication.run(Neighbour.class, args);
    }

    @Bean
    @LoadBalanced
    RestTemplate loadBalancedClient() {
        return new RestTemplate();
    }
}
