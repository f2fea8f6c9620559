package interop;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs the main classes behind Kafka's shell scripts in this JVM, one at a time. */
final class Tools implements Actor {
    private record Outcome(int status, String output) {}

    /** Ends a tool in place of the JVM. */
    private static final class Exited extends RuntimeException {
        private static final long serialVersionUID = 1;
    }

    @Override
    public Object run(Wire.Request request) throws ReflectiveOperationException {
        var main = Class.forName(request.name()).getMethod("main", String[].class);
        synchronized (Tools.class) {
            // A tool may catch its own exit and exit again. The first status counts.
            List<Integer> statuses = new ArrayList<>();
            List<Runnable> hooks = new ArrayList<>();
            Exit.setExitProcedure(
                    (status, message) -> {
                        statuses.add(status);
                        throw new Exited();
                    });
            Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
            PrintStream log = System.out;
            var output = new ByteArrayOutputStream();
            System.setIn(
                    new ByteArrayInputStream(request.input().getBytes(StandardCharsets.UTF_8)));
            System.setOut(new PrintStream(output, true, StandardCharsets.UTF_8));
            try {
                main.invoke(null, (Object) request.words().toArray(String[]::new));
            } catch (InvocationTargetException e) {
                if (!(e.getCause() instanceof Exited)) {
                    throw e;
                }
            } finally {
                hooks.forEach(Runnable::run);
                System.setOut(log);
            }
            int status = statuses.isEmpty() ? 0 : statuses.get(0);
            return new Outcome(status, output.toString(StandardCharsets.UTF_8));
        }
    }

    @Override
    public void close() {}
}
