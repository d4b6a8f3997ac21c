//! The provider's client against the real `machined` and `apid`.
