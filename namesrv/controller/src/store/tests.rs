use openraft::StorageError;
use openraft::storage::{RaftLogReader, RaftLogStorage};
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::*;
use crate::raft::Vote;
use crate::state_machine::StateMachine;

struct Fresh;

impl StoreBuilder<Types, Store, StateMachine, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, Store, StateMachine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path(), "n0").unwrap();
        Ok((folder, store.clone(), StateMachine::new(store)))
    }
}

#[tokio::test]
async fn it_passes_openrafts_suite() {
    Suite::test_all(Fresh).await.unwrap();
}

/// Returns the log file as it then is.
async fn vote_in(folder: &Path, term: u64) -> Vec<u8> {
    let mut store = Store::open(folder, "n0").unwrap();
    store.save_vote(&Vote::new(term, 1)).await.unwrap();
    store.close().await;
    fs::read(folder.join("log.1")).unwrap()
}

async fn term_in(folder: &Path) -> Result<Option<u64>, StoreError> {
    let mut store = Store::open(folder, "n0")?;
    store.close().await;
    Ok(store.read_vote().await.unwrap().map(|vote| vote.leader_id.term))
}

#[tokio::test]
async fn a_write_torn_anywhere_leaves_the_old_vote_or_the_new() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    let (old, new) = (vote_in(folder, 9).await, vote_in(folder, 10).await);
    let put = |first: &[u8], second: &[u8]| {
        fs::write(folder.join("log.1"), first).unwrap();
        fs::write(folder.join("log.2"), second).unwrap();
    };
    let len = new.iter().rposition(|&byte| byte != 0).unwrap();
    for cut in (12..len).step_by(7) {
        let torn = [&new[..cut], &old[cut..]].concat();
        put(&torn, &old);
        assert_eq!(term_in(folder).await.unwrap(), Some(9));
        put(&new, &torn);
        assert_eq!(term_in(folder).await.unwrap(), Some(10));
        // That start has mended the second copy.
        fs::write(folder.join("log.1"), &new[..cut]).unwrap();
        assert_eq!(term_in(folder).await.unwrap(), Some(10));
        put(&torn, &new[..cut]);
        assert!(matches!(term_in(folder).await, Err(StoreError::Damaged { .. })));
    }
    put(&new[..30], &[]);
    assert_eq!(term_in(folder).await.unwrap(), None);
}

#[tokio::test]
async fn a_store_that_is_in_use_anothers_newer_or_incomplete_is_refused() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    let mut store = Store::open(folder, "n0").unwrap();
    assert!(matches!(Store::open(folder, "n0"), Err(StoreError::Locked(_))));
    store.purge(openraft::testing::log_id::<Types>(1, 1, 5)).await.unwrap();
    store.close().await;
    assert!(matches!(Store::open(folder, "n1"), Err(StoreError::Foreign { .. })));
    assert!(matches!(Store::open(folder, "n0"), Err(StoreError::Damaged { .. })));

    let checked = [2, 0, 0, 0, 0, 0, 0, 0];
    let newer = [b"RMQCTRL\n", &crc32fast::hash(&checked).to_le_bytes()[..], &checked].concat();
    fs::write(folder.join("log.1"), newer).unwrap();
    assert!(matches!(Store::open(folder, "n0"), Err(StoreError::Version { version: 2, .. })));
}
