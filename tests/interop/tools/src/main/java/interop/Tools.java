package interop;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonElement;
import com.google.gson.JsonPrimitive;
import com.google.gson.JsonSerializer;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Method;
import java.net.SocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/**
 * Runs mqadmin, or calls the library that the dashboard and the exporter use, in one JVM and one
 * request at a time. harness/driver.py has the protocol.
 */
public final class Tools {
    private record Request(long id, String op, String namesrv, JsonElement[] arguments) {}

    private record Reply(long id, Object result, Map<String, String> error) {}

    private static final Gson GSON =
            new GsonBuilder()
                    .registerTypeAdapter(
                            Random.class, (JsonSerializer<Random>) (it, type, context) -> null)
                    .enableComplexMapKeySerialization()
                    .registerTypeHierarchyAdapter(
                            SocketAddress.class,
                            (JsonSerializer<SocketAddress>)
                                    (address, type, context) ->
                                            new JsonPrimitive(address.toString()))
                    .create();

    private DefaultMQAdminExt admin;

    private Tools() {}

    public static void main(String[] args) throws IOException {
        var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var tools = new Tools();
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            replies.println(GSON.toJson(tools.answer(GSON.fromJson(line, Request.class))));
        }
        System.exit(0);
    }

    private Reply answer(Request request) {
        // Without this, a client looks up an outside host.
        System.setProperty("rocketmq.namesrv.addr", request.namesrv());
        try {
            boolean isCommand = request.op().equals("mqadmin");
            return new Reply(
                    request.id(),
                    GSON.toJsonTree(isCommand ? mqadmin(request) : call(request)),
                    null);
        } catch (Exception e) {
            e.printStackTrace();
            Throwable cause = e.getCause() == null ? e : e.getCause();
            return new Reply(request.id(), null, Map.of("text", cause.toString()));
        }
    }

    /** Its standard output, and its standard error. */
    private static List<String> mqadmin(Request request) throws ReflectiveOperationException {
        // Commands keep state, and each run adds them all to a list whose name differs by version.
        for (var field : MQAdminStartup.class.getDeclaredFields()) {
            if (field.getType() == List.class) {
                field.setAccessible(true);
                ((List<?>) field.get(null)).clear();
            }
        }
        PrintStream log = System.err;
        var out = new ByteArrayOutputStream();
        var err = new ByteArrayOutputStream();
        System.setOut(new PrintStream(out, true, StandardCharsets.UTF_8));
        System.setErr(new PrintStream(err, true, StandardCharsets.UTF_8));
        try {
            var words = Arrays.stream(request.arguments()).map(JsonElement::getAsString);
            MQAdminStartup.main0(words.toArray(String[]::new), null);
        } finally {
            System.setOut(log);
            System.setErr(log);
        }
        return List.of(out.toString(StandardCharsets.UTF_8), err.toString(StandardCharsets.UTF_8));
    }

    /** The method with the operation's name that takes these arguments. */
    private Object call(Request request) throws Exception {
        if (admin == null) {
            admin = new DefaultMQAdminExt();
            admin.setInstanceName("library");
            admin.setVipChannelEnabled(true); // as the dashboard has it
            admin.start();
        }
        JsonElement[] given = request.arguments();
        for (Method method : DefaultMQAdminExt.class.getMethods()) {
            if (method.getName().equals(request.op())
                    && method.getParameterCount() == given.length) {
                var types = method.getGenericParameterTypes();
                var arguments = new Object[given.length];
                Arrays.setAll(arguments, at -> GSON.fromJson(given[at], types[at]));
                return method.invoke(admin, arguments);
            }
        }
        throw new NoSuchMethodException(request.op());
    }
}
