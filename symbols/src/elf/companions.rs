//! Finds the files that hold an object's debug information, where gdb would look for them.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Image, string_at};

pub(crate) const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// The separate debug file of a stripped object, by build id or else by `.gnu_debuglink`.
pub(crate) fn find_debug_file(image: &Image, folders: &[PathBuf]) -> Option<Image> {
    let by_id = image.build_id.as_deref().and_then(|id| by_build_id(id, folders));
    by_id.or_else(|| by_debug_link(image, folders))
}

/// The file into which `dwz` moved what several objects have in common.
pub(crate) fn find_supplement(image: &Image, folders: &[PathBuf]) -> Option<Image> {
    if let Some(section) = image.section(".gnu_debugaltlink") {
        let link = image.bytes(section);
        let name = string_at(link, 0);
        let id = link.get(name.len() + 1..)?;
        let named = open_beside(image, name).filter(|it| it.build_id.as_deref() == Some(id));
        return named.or_else(|| by_build_id(id, folders));
    }
    let (name, checksum) = debug_sup(image)?;
    open_beside(image, name).filter(|it| debug_sup(it).is_some_and(|(_, own)| own == checksum))
}

/// DWARF 5's form of the link: after a version and a flag, a file name and a checksum.
fn debug_sup(image: &Image) -> Option<(&[u8], &[u8])> {
    let link = image.bytes(image.section(".debug_sup")?).get(3..)?;
    let name = string_at(link, 0);
    Some((name, link.get(name.len() + 1..)?))
}

fn open_beside(image: &Image, name: &[u8]) -> Option<Image> {
    Image::open(&real_folder(image)?.join(OsStr::from_bytes(name))).ok()
}

fn real_folder(image: &Image) -> Option<PathBuf> {
    let path = image.path().canonicalize().unwrap_or_else(|_| image.path().to_owned());
    path.parent().map(Path::to_owned)
}

fn by_build_id(id: &[u8], folders: &[PathBuf]) -> Option<Image> {
    let (first, rest) = id.split_first()?;
    let mut name = format!(".build-id/{first:02x}/");
    rest.iter().try_for_each(|byte| write!(name, "{byte:02x}")).ok()?;
    name.push_str(".debug");
    (folders.iter().filter_map(|folder| Image::open(&folder.join(&name)).ok()))
        .find(|found| found.build_id.as_deref() == Some(id))
}

fn by_debug_link(image: &Image, folders: &[PathBuf]) -> Option<Image> {
    let link = image.bytes(image.section(".gnu_debuglink")?);
    let name = OsStr::from_bytes(string_at(link, 0));
    let checksum = u32::from_le_bytes(*link.last_chunk()?);
    let home = real_folder(image)?;
    let mirrors = folders.iter().map(|folder| folder.join(home.strip_prefix("/").unwrap_or(&home)));
    [home.clone(), home.join(".debug")]
        .into_iter()
        .chain(mirrors)
        .map(|folder| folder.join(name))
        .filter(|path| path != image.path())
        .filter_map(|path| Image::open(&path).ok())
        .find(|found| match (&image.build_id, &found.build_id) {
            // Equal build ids say as much as the checksum, without reading the whole file.
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => crc32fast::hash(found.contents()) == checksum,
        })
}
