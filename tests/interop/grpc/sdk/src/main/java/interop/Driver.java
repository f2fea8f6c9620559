package interop;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.rocketmq.client.apis.ClientException;

/** Serves the suite's requests with the gRPC SDK. harness/driver.py has the protocol. */
public final class Driver {
    private record Reply(long id, Object result, Wire.Failure error) {}

    private static final Gson GSON =
            new GsonBuilder()
                    .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
                    .disableHtmlEscaping()
                    .create();

    private final Map<String, Actor> actors = new ConcurrentHashMap<>();
    private final ExecutorService threads = Executors.newCachedThreadPool();

    private Driver() {}

    public static void main(String[] args) throws IOException {
        var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        // The SDK's logger prints to standard output.
        System.setOut(System.err);
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var driver = new Driver();
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            Wire.Request request = GSON.fromJson(line, Wire.Request.class);
            driver.threads.execute(() -> replies.println(GSON.toJson(driver.answer(request))));
        }
        System.exit(0);
    }

    private Reply answer(Wire.Request request) {
        try {
            return new Reply(request.id(), run(request), null);
        } catch (Exception | LinkageError e) {
            e.printStackTrace();
            return new Reply(request.id(), null, new Wire.Failure(e.toString()));
        }
    }

    private Object run(Wire.Request request) throws ClientException {
        switch (request.op()) {
            case "open" -> actors.put(request.actor(), open(request.options()));
            case "close" -> closeInBackground(actors.remove(request.actor()));
            default -> {
                return actors.get(request.actor()).run(request);
            }
        }
        return null;
    }

    private static Actor open(Wire.Options options) throws ClientException {
        return switch (options.kind()) {
            case "producer" -> new Sender(options);
            case "simple" -> new Receiver(options);
            case "push" -> new Listener(options);
            default -> throw new IllegalArgumentException("unknown kind " + options.kind());
        };
    }

    /** A push consumer takes up to 20 s to close, since it waits out its long polls. */
    private void closeInBackground(Actor actor) {
        threads.execute(
                () -> {
                    try {
                        actor.close();
                    } catch (IOException e) {
                        e.printStackTrace();
                    }
                });
    }
}
