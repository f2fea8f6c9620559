//! Reading the catalog from log 0, and changing it.

mod built_in;
mod copied;
mod editor;
mod former_readers;
mod load;
mod new_catalog;
mod tenants;
mod writer;

pub use built_in::{is_built_in, is_in_cluster_catalog};
pub use editor::Editor;
pub use load::{Loaded, load, load_cluster_catalog};
pub use new_catalog::NewCatalog;
pub use writer::{CatalogWriter, drop_queues};
