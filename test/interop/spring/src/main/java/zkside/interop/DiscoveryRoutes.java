package zkside.interop;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.DiscoveryClient;
import org.springframework.cloud.zookeeper.serviceregistry.ZookeeperRegistration;
import org.springframework.cloud.zookeeper.serviceregistry.ZookeeperServiceRegistry;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.client.RestOperations;

/** Lets a test see the registry as Spring does, and call through Spring's load balancer. */
@RestController
@SuppressWarnings({"deprecation", "removal"}) // See Neighbour.
class DiscoveryRoutes {
    private final RestOperations client;
    private final DiscoveryClient discovery;
    private final ZookeeperServiceRegistry registry;
    private final ObjectProvider<ZookeeperRegistration> registration;

    DiscoveryRoutes(RestOperations client, DiscoveryClient discovery,
            ZookeeperServiceRegistry registry, ObjectProvider<ZookeeperRegistration> registration) {
        this.client = client;
        this.discovery = discovery;
        this.registry = registry;
        this.registration = registration;
    }

    @GetMapping("/")
    String hello() {
        return "spring";
    }

    @GetMapping("/call/{service}")
    String call(@PathVariable String service) {
        return client.getForObject("http://" + service + "/", String.class);
    }

    @GetMapping("/instances/{service}")
    List<Map<String, Object>> instances(@PathVariable String service) {
        return discovery.getInstances(service).stream()
                .map(DiscoveryRoutes::describe)
                .collect(Collectors.toList());
    }

    /** What Actuator's serviceregistry endpoint does. */
    @PutMapping("/status/{status}")
    void setStatus(@PathVariable String status) {
        registry.setStatus(registration.getObject(), status);
    }

    @ExceptionHandler
    ResponseEntity<String> failed(Exception cause) {
        return ResponseEntity.status(502).body(cause.toString());
    }

    private static Map<String, Object> describe(ServiceInstance instance) {
        return Map.of(
                "id", instance.getInstanceId(),
                "host", instance.getHost(),
                "port", instance.getPort(),
                "secure", instance.isSecure(),
                "uri", instance.getUri(),
                "metadata", instance.getMetadata());
    }
}
