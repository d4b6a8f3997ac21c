//! Values that the operations of one process share.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

/// One shared value per key, made on first use.
pub struct Keyed<K, V>(Mutex<HashMap<K, Arc<V>>>);

impl<K, V> Default for Keyed<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Default> Keyed<K, V> {
    pub fn get(&self, key: K) -> Arc<V> {
        self.0.lock().entry(key).or_default().clone()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
