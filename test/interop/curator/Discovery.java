import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryNTimes;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.ServiceProvider;
import org.apache.curator.x.discovery.ServiceType;
import org.apache.curator.x.discovery.UriSpec;
import org.springframework.cloud.zookeeper.discovery.ZookeeperInstance;

/**
 * Curator's service discovery for the system tests: {@code Discovery CONNECT ROOT}. Each line of
 * input is a call in JSON, answered by a line with its "result" or "error".
 */
public final class Discovery {
    private static final ObjectMapper JSON = new ObjectMapper();

    private final ServiceDiscovery<ZookeeperInstance> discovery;
    private final Map<String, ServiceInstance<ZookeeperInstance>> registered = new HashMap<>();
    private final Map<String, ServiceProvider<ZookeeperInstance>> providers = new HashMap<>();

    private Discovery(CuratorFramework client, String root) throws Exception {
        discovery = ServiceDiscoveryBuilder.builder(ZookeeperInstance.class)
                .client(client).basePath(root).build();
        discovery.start();
    }

    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var output = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        try (var client = CuratorFrameworkFactory.newClient(args[0], new RetryNTimes(20, 100))) {
            client.start();
            var tool = new Discovery(client, args[1]);
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                output.println(JSON.writeValueAsString(tool.answer(JSON.readTree(line))));
            }
        }
    }

    private Map<String, Object> answer(JsonNode request) {
        String name = request.path("name").asText();
        try {
            return Collections.singletonMap("result", switch (request.get("call").asText()) {
                case "names" -> discovery.queryForNames().stream().sorted().toList();
                case "query" -> describeAll(discovery.queryForInstances(name));
                case "provide" -> describeAll(provider(name).getAllInstances());
                case "register" -> register(name, request);
                case "unregister" -> unregister(request.get("id").asText());
                default -> throw new IllegalArgumentException("unknown call: " + request);
            });
        } catch (Exception e) {
            return Map.of("error", e.toString());
        }
    }

    private ServiceProvider<ZookeeperInstance> provider(String name) throws Exception {
        if (!providers.containsKey(name)) {
            providers.put(name, discovery.serviceProviderBuilder().serviceName(name).build());
            providers.get(name).start();
        }
        return providers.get(name);
    }

    private String register(String name, JsonNode request) throws Exception {
        var instance = new ServiceInstance<>(
                name,
                request.path("id").asText(UUID.randomUUID().toString()),
                request.path("address").asText("127.0.0.1"),
                request.get("port").asInt(),
                request.hasNonNull("sslPort") ? request.get("sslPort").asInt() : null,
                request.hasNonNull("metadata") ? payload(name, request.get("metadata")) : null,
                System.currentTimeMillis(),
                ServiceType.valueOf(request.path("serviceType").asText("DYNAMIC")),
                new UriSpec(request.path("uriSpec").asText("{scheme}://{address}:{port}")));
        discovery.registerService(instance);
        registered.put(instance.getId(), instance);
        return instance.getId();
    }

    private String unregister(String id) throws Exception {
        discovery.unregisterService(registered.remove(id));
        return id;
    }

    private static ZookeeperInstance payload(String name, JsonNode metadata) {
        var payload = new ZookeeperInstance();
        payload.id = name;
        payload.name = name;
        payload.metadata = new HashMap<>();
        metadata.fields().forEachRemaining(
                field -> payload.metadata.put(field.getKey(), field.getValue().asText()));
        return payload;
    }

    private static List<Map<String, Object>> describeAll(
            Collection<ServiceInstance<ZookeeperInstance>> instances) {
        return instances.stream()
                .sorted(Comparator.comparing(ServiceInstance::getId))
                .map(Discovery::describe)
                .toList();
    }

    private static Map<String, Object> describe(ServiceInstance<ZookeeperInstance> instance) {
        var payload = instance.getPayload();
        var fields = new HashMap<String, Object>();
        fields.put("name", instance.getName());
        fields.put("id", instance.getId());
        fields.put("address", instance.getAddress());
        fields.put("port", instance.getPort());
        fields.put("sslPort", instance.getSslPort());
        fields.put("serviceType", instance.getServiceType());
        fields.put("enabled", instance.isEnabled());
        fields.put("uri", instance.buildUriSpec());
        fields.put("metadata", payload == null ? null : payload.metadata);
        return fields;
    }
}
