import java.util.List;
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses the topic configs that MSK Serverless does not allow. */
public class ManagedServicePolicy implements CreateTopicPolicy {
    private static final List<String> REFUSED =
        List.of("segment.bytes", "min.compaction.lag.ms", "delete.retention.ms");

    @Override
    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("__")) {
            return;
        }
        for (String name : REFUSED) {
            if (request.configs().containsKey(name)) {
                throw new PolicyViolationException(name + " cannot be set");
            }
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
