//! The modelled machine: caches, branch predictors and cycle costs. Nothing here does I/O.

#![forbid(unsafe_code)]

mod access;
mod event;
mod geometry;

pub use access::{Access, AccessKind};
pub use event::Event;
pub use geometry::{CacheExtras, Caches, Geometry, GeometryError};
