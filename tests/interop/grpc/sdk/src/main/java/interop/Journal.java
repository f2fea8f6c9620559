package interop;

import java.util.ArrayList;
import java.util.List;

/** The messages that the SDK has passed to a callback, in order. */
final class Journal {
    private final List<Wire.Delivery> entries = new ArrayList<>();

    /** Returns how often the same body came before. */
    synchronized int add(Wire.Delivery delivery) {
        String body = delivery.message().body();
        long earlier = entries.stream().filter(e -> e.message().body().equals(body)).count();
        entries.add(delivery);
        return (int) earlier;
    }

    synchronized List<Wire.Delivery> entries() {
        return List.copyOf(entries);
    }
}
