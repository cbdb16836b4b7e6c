import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Grants ACLs. Arguments: BROKER PRINCIPAL TYPE:PREFIX:OPERATION,OPERATION... */
public final class Allow {
    public static void main(String[] arguments) throws Exception {
        List<AclBinding> bindings = new ArrayList<>();
        for (String grant : Arrays.copyOfRange(arguments, 2, arguments.length)) {
            String[] parts = grant.split(":");
            var resource = new ResourcePattern(ResourceType.valueOf(parts[0]), parts[1], PatternType.PREFIXED);
            for (String operation : parts[2].split(",")) {
                var entry = new AccessControlEntry(
                        arguments[1], "*", AclOperation.valueOf(operation), AclPermissionType.ALLOW);
                bindings.add(new AclBinding(resource, entry));
            }
        }
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", arguments[0]))) {
            admin.createAcls(bindings).all().get();
        }
    }
}
