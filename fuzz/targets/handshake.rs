//! What a peer says on `haListenPort`, and the copy plan that a peer state leads to.
#![no_main]

use ringmq_fuzz::disk::SimDisk;
use ringmq_fuzz::replicas::{CLASS, blank_disk, master, now, options};
use ringmq_replication::{
    Hello, PeerRequest, PeerResponse, ReplicaState, decode, encode, message_len,
};
use ringmq_store::{Log, LogDescriptor, OpenMode, Store};

fn state_of(store: Store<SimDisk, ()>) -> ReplicaState {
    let model = |log: &Log<_, _>| LogDescriptor {
        id: log.id(),
        class: CLASS.into(),
        epoch_history: log.epoch_history(),
    };
    let logs = std::iter::once(&store.catalog).chain(store.logs.iter().map(|open| &open.log));
    ReplicaState { store_id: store.id, logs: logs.map(model).collect(), ..ReplicaState::default() }
}

fn consider(peer: &ReplicaState) {
    let disk = blank_disk();
    let own = state_of(master(&disk));
    if own.check_source(peer).is_err() {
        return;
    }
    _ = (own.check_master(peer), own.lost_to(peer, 0));
    let Some(plan) = own.copy_plan(peer, peer.is_leading) else {
        return;
    };
    _ = own.would_restart(&plan);
    if !own.is_ready_for(&plan) {
        _ = plan.prepare_store(&disk, &options(), now());
        // No peer state, however wrong, leaves a store that cannot be opened.
        let role = OpenMode::Copy { logs: Vec::new() };
        Store::<_, ()>::open_as(&disk, &options(), &role, now()).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = bytes.first_chunk().map(message_len);
    if let Ok(hello) = decode::<Hello>(bytes) {
        let encoded = encode(&hello);
        let (prefix, body) = encoded.split_first_chunk().unwrap();
        assert_eq!((message_len(prefix), decode(body)), (Ok(body.len()), Ok(hello.clone())));
        if let PeerRequest::State(Some(peer)) = hello.request {
            consider(&peer);
        }
    }
    if let Ok(PeerResponse::State(peer)) = decode(bytes) {
        consider(&peer);
    }
});
