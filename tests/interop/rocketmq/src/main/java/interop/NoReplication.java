package interop;

import org.apache.rocketmq.store.ha.DefaultHAService;

/** Keeps the peer on loopback: its replication port ignores bindAddress, so it stays closed. */
public final class NoReplication extends DefaultHAService {
    @Override
    public void start() {
        // Masters without slaves need neither the listener nor the transfer threads.
    }
}
