package interop;

/** A producer, consumer or admin client. */
interface Actor {
    Object run(Wire.Request request) throws Exception;

    void close();
}
