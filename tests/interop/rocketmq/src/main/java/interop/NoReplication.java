package interop;

import org.apache.rocketmq.store.ha.DefaultHAService;

/** The replication port ignores bindAddress, so it stays closed unless a test confines it. */
public final class NoReplication extends DefaultHAService {
    @Override
    public void start() throws Exception {
        if (Boolean.getBoolean("interop.replicate")) {
            super.start();
        }
    }
}
