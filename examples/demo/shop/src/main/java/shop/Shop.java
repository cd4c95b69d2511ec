package shop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.loadbalancer.LoadBalanced;
import org.springframework.context.annotation.Bean;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.client.RestClient;

/** An ordinary Spring Cloud Zookeeper application. It knows nothing of zkside. */
@SpringBootApplication
public class Shop {
    public static void main(String[] args) {
        SpringApplication.run(Shop.class, args);
    }

    @Bean
    @LoadBalanced
    RestClient.Builder loadBalancedClient() {
        return RestClient.builder();
    }

    @RestController
    static class Checkout {
        private final RestClient client;

        Checkout(RestClient.Builder loadBalanced) {
            client = loadBalanced.build();
        }

        @GetMapping("/checkout")
        String checkout() {
            return "shop called " + client.get().uri("http://orders/").retrieve().body(String.class);
        }
    }
}
