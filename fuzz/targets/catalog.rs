//! A row of the cluster catalog, as another broker or log 0 gives it.
#![no_main]

use ringmq_cluster::catalog::{ClusterCatalog, Row, RowKey};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for key in ["head", "group/a", "deleted/t", "topic/t"] {
        let key = format!("cluster/{key}");
        let Some(Ok(row)) = Row::decode(key.as_bytes(), Some(bytes)) else { continue };
        let (encoded_key, value) = row.encode();
        assert_eq!(encoded_key, key);
        assert_eq!(Row::decode(key.as_bytes(), value.as_deref()), Some(Ok(row.clone())));
        let mut catalog = ClusterCatalog::default();
        catalog.apply(row);
        assert!(catalog.keys_after(&RowKey::Head).count() <= 1);
        for map in catalog.topics.values() {
            assert_eq!(map.partitions().count(), map.partition_count() as usize);
            assert!(map.partitions().all(|(broker, _)| map.placements.contains_key(broker)));
        }
    }
});
