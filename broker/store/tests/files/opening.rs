//! Which folders open as a store, and which are refused untouched.

use std::fs;

use ringmq_store::{Class, Flush, LogId, StoreError, lock_folders};

use crate::site::{Site, assert_holds, close, entries, fill, flip, read_all};

#[test]
fn a_newer_store_is_refused() {
    let (site, _) = Site::filled();
    fs::write(site.options.root.join("ringmq-store"), "format=3\nwhatever=else\n").unwrap();
    assert!(matches!(site.refusal(), StoreError::Newer { found: 3, supported: 2, .. }));
    assert!(matches!(site.check(), Err(StoreError::Newer { .. })));
}

#[test]
fn rocketmqs_store_is_refused_by_its_root_or_by_its_commit_log() {
    for file in ["consumequeue/T/0/00000000000000000000", "commitlog/00000000001073741824"] {
        let site = Site::new();
        let path = site.options.root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, b"theirs").unwrap();
        assert!(site.refusal().to_string().contains("Apache RocketMQ"), "{file}");
    }
}

#[test]
fn the_logs_of_another_store_are_refused() {
    let ((mut site, _), (other, _)) = (Site::filled(), Site::filled());
    site.options.log_folders.clone_from(&other.options.log_folders);
    let before = other.snapshot();
    assert!(matches!(site.refusal(), StoreError::Foreign { .. }));
    assert!(other.snapshot() == before);
}

#[test]
fn one_damaged_manifest_is_restored_but_not_all() {
    let (site, records) = Site::filled();
    let copies = [&site.options.root, &site.options.log_folders[0]].map(|f| f.join("ringmq-store"));
    flip(&copies[0], 15);
    assert_holds(&site, &records);
    assert_eq!(fs::read(&copies[0]).unwrap(), fs::read(&copies[1]).unwrap());
    copies.iter().for_each(|copy| fs::remove_file(copy).unwrap());
    assert!(matches!(site.refusal(), StoreError::Foreign { .. }));
}

#[test]
fn a_missing_log_folder_is_named() {
    for log in [0, 1] {
        let (site, _) = Site::filled();
        fs::remove_dir_all(site.segments(log)[0].parent().unwrap()).unwrap();
        let is_it = |error| matches!(error, StoreError::MissingLog { log: id, .. } if id.0 == log);
        assert!(is_it(site.refusal()) && is_it(site.check().unwrap_err()));
    }
}

#[test]
fn logs_spread_over_folders_and_are_found_in_any_order() {
    let mut site = Site::new();
    site.options.log_folders = ["a", "b"].map(|name| site.folder.path().join(name)).into();
    site.options.threads = 3;
    let mut store = site.open().unwrap();
    let records: Vec<_> = store.logs.iter_mut().map(|open| fill(&mut open.log, 5)).collect();
    assert_eq!(store.logs.iter().map(|open| open.folder).collect::<Vec<_>>(), [1, 0, 1]);
    close(store);

    site.options.log_folders.reverse();
    let mut store = site.open().unwrap();
    assert!(store.logs.iter_mut().map(|open| read_all(&mut open.log)).eq(records));
    close(store);

    // A disk that is not mounted leaves an empty folder, which must stay empty.
    let unmounted = site.options.log_folders[0].clone();
    fs::rename(&unmounted, site.folder.path().join("elsewhere")).unwrap();
    fs::create_dir(&unmounted).unwrap();
    assert!(matches!(site.refusal(), StoreError::MissingLog { log: LogId(1), .. }));
    assert!(entries(&unmounted).is_empty());
}

#[test]
fn a_log_in_two_folders_is_refused() {
    let (mut site, _) = Site::filled();
    let second = site.folder.path().join("second");
    fs::create_dir_all(second.join("log-0001")).unwrap();
    site.options.log_folders.push(second);
    assert!(matches!(site.refusal(), StoreError::DuplicateLog { log: LogId(1), .. }));
}

#[test]
fn a_store_reopens_under_any_thread_count() {
    let mut site = Site::new();
    site.options.threads = 4;
    let mut store = site.open().unwrap();
    let records: Vec<_> = store.logs.iter_mut().map(|open| fill(&mut open.log, 40)).collect();
    drop(store);
    for (threads, logs_per_class, logs) in
        [(1, None, 4), (9, None, 4), (2, Some(6), 6), (2, Some(1), 6)]
    {
        (site.options.threads, site.options.logs_per_class) = (threads, logs_per_class);
        let mut store = site.open().unwrap();
        assert_eq!(store.logs.len(), logs);
        let found = store.logs[..4].iter_mut().map(|open| read_all(&mut open.log));
        assert!(found.eq(records.iter().cloned()));
    }
}

#[test]
fn a_class_that_has_logs_cannot_be_dropped() {
    let mut site = Site::new();
    site.options.classes.push(Class { name: "orders".into(), flush: Flush::Sync, max_bytes: None });
    close(site.open().unwrap());
    site.options.classes.pop();
    assert!(matches!(site.refusal(), StoreError::UnknownClass { log: LogId(2), .. }));
}

#[test]
fn a_locked_folder_is_refused_until_it_is_let_go() {
    let site = Site::new();
    let root = site.options.root.as_path();
    let locks = lock_folders([root, root]).unwrap();
    assert!(matches!(lock_folders([root]), Err(StoreError::Locked(_))));
    drop(locks);
    lock_folders([root]).unwrap();
}

#[test]
fn a_check_creates_no_store() {
    assert!(matches!(Site::new().check(), Err(StoreError::NoStore(_))));
}
