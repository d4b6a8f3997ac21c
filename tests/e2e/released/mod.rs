//! What released versions stored still opens, and plans as it did.
