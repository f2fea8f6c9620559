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

/** Serves the suite's requests with Kafka's Java client. harness/driver.py has the protocol. */
public final class Driver {
    private record Reply(long id, Object result, Wire.Failure error) {}

    private static final Gson GSON =
            new GsonBuilder()
                    .setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES)
                    .disableHtmlEscaping()
                    .serializeNulls()
                    .create();

    private final Map<String, Actor> actors = new ConcurrentHashMap<>();

    private Driver() {}

    public static void main(String[] args) throws IOException {
        var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var driver = new Driver();
        ExecutorService threads = Executors.newCachedThreadPool();
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            Wire.Request request = GSON.fromJson(line, Wire.Request.class);
            threads.execute(() -> replies.println(GSON.toJson(driver.answer(request))));
        }
        Runtime.getRuntime().halt(0);
    }

    private Reply answer(Wire.Request request) {
        try {
            return new Reply(request.id(), run(request), null);
        } catch (Exception | LinkageError e) {
            e.printStackTrace();
            return new Reply(request.id(), null, Wire.Failure.of(e));
        }
    }

    private Object run(Wire.Request request) throws Exception {
        switch (request.op()) {
            case "open" -> actors.put(request.actor(), open(request));
            case "close" -> actors.remove(request.actor()).close();
            default -> {
                return actors.get(request.actor()).run(request);
            }
        }
        return null;
    }

    private Actor open(Wire.Request request) {
        return switch (request.kind()) {
            case "producer" -> new Producer(request.config(), actors);
            case "consumer" -> new Consumer(request.config());
            case "admin" -> new Admin(request.config());
            default -> Version.open(request);
        };
    }
}
