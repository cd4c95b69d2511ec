package zkside.interop;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** Shows the configuration that the application took from ZooKeeper. */
@RestController
class ConfigRoutes {
    private final ConfigurableEnvironment environment;

    ConfigRoutes(ConfigurableEnvironment environment) {
        this.environment = environment;
    }

    /** Highest precedence first. */
    @GetMapping("/contexts")
    List<String> contexts() {
        return sources().map(EnumerablePropertySource::getName).collect(Collectors.toList());
    }

    /** Each key that ZooKeeper supplies, with the value that the application's code would get. */
    @GetMapping("/properties")
    Map<String, String> properties() {
        var properties = new TreeMap<String, String>();
        sources().flatMap(source -> Arrays.stream(source.getPropertyNames()))
                .forEach(key -> properties.put(key, environment.getProperty(key)));
        return properties;
    }

    /** A list of the key's value; an empty one if a placeholder in it cannot be resolved. */
    @GetMapping("/property")
    List<String> property(@RequestParam("key") String key) {
        try {
            return List.of(environment.getRequiredProperty(key));
        } catch (IllegalArgumentException unresolvable) {
            return List.of();
        }
    }

    /**
     * Found by name, since only one profile has the Config module. Each is named for its context.
     * Under bootstrap they come wrapped, and no other kind of source does.
     */
    private Stream<EnumerablePropertySource<?>> sources() {
        var kinds = List.of("ZookeeperPropertySource", "BootstrapPropertySource");
        return environment.getPropertySources().stream()
                .filter(source -> kinds.contains(source.getClass().getSimpleName()))
                .map(source -> (EnumerablePropertySource<?>) source);
    }
}
