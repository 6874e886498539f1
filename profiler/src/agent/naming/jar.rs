//! Reads a program's names from its jar. The jar is not trusted, so every read is bounded.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use flate2::read::DeflateDecoder;
use jprof_capture::target::process::{Deadline, Image, Process, Root};
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use super::spring;

const MANIFEST: &str = "META-INF/MANIFEST.MF";
/// Where Spring Boot's jars and wars have the program's own resources.
const RESOURCE_FOLDERS: [&str; 2] = ["BOOT-INF/classes/", "WEB-INF/classes/"];
const MAX_ENTRIES: usize = 500_000;
const MAX_TEXT_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, Default)]
pub struct Jar {
    /// The absolute path, as the process sees it.
    pub path: PathBuf,
    /// The program's own main class. For a Spring Boot jar, this is not the launcher but the class that it starts.
    pub main_class: Option<String>,
    /// The class that starts a Java agent, if the jar is one.
    pub agent_class: Option<String>,
    pub title: Option<String>,
    pub spring_name: Option<String>,
}

impl Jar {
    /// Reads a jar of the process. If that fails, only `path` is filled in.
    pub fn of(process: &Process, path: &Path) -> Self {
        let folder = fs::read_link(format!("/proc/{}/cwd", process.pid())).unwrap_or_default();
        let path = PathBuf::from_iter(folder.join(path).components());
        let read = |root: Root| {
            let path = path.clone();
            Deadline::quiet(process.pid()).run(move || Self::read(&root, &folder, &path)).ok()?
        };
        let found = process.root().ok().and_then(read);
        Self { path, ..found.unwrap_or_default() }
    }

    fn read(root: &Root, working_folder: &Path, path: &Path) -> Option<Self> {
        let entries = wanted_entries(root.open(path).ok()?)?;
        let attribute = |name| manifest_attribute(entries.get(MANIFEST)?, name);
        let start_class = attribute("Start-Class");
        // Spring Boot prefers the files in its working folder to those in its jar.
        let outside = spring::FILES.iter().filter(|_| start_class.is_some()).filter_map(|name| {
            spring::name_in(name, &text(root.open(&working_folder.join(name)).ok()?)?)
        });
        let inside =
            spring::FILES.iter().filter_map(|name| spring::name_in(name, entries.get(name)?));
        Some(Self {
            path: path.into(),
            spring_name: outside.chain(inside).next(),
            main_class: start_class.or_else(|| attribute("Main-Class")),
            agent_class: attribute("Premain-Class"),
            title: attribute("Implementation-Title"),
        })
    }
}

/// Returns the texts of the manifest and of Spring's configuration files, by their names.
fn wanted_entries(file: File) -> Option<HashMap<&'static str, String>> {
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(file, &mut buffer).ok()?;
    let mut entries = archive.entries(&mut buffer);
    let mut locations = HashMap::new();
    for _ in 0..MAX_ENTRIES {
        let Ok(Some(entry)) = entries.next_entry() else { break };
        if let Some(name) = str::from_utf8(entry.file_path().as_bytes()).ok().and_then(wanted) {
            locations.insert(name, (entry.wayfinder(), entry.compression_method()));
        }
    }
    let read = |(name, (location, method))| {
        let packed = archive.get_entry(location).ok()?.reader();
        let is_deflated = method == CompressionMethod::DEFLATE;
        Some((name, if is_deflated { text(DeflateDecoder::new(packed)) } else { text(packed) }?))
    };
    Some(locations.into_iter().filter_map(read).collect())
}

fn wanted(path: &str) -> Option<&'static str> {
    let resource = RESOURCE_FOLDERS.iter().find_map(|folder| path.strip_prefix(folder));
    let spring_file = spring::FILES.into_iter().find(|name| resource == Some(name));
    spring_file.or((path == MANIFEST).then_some(MANIFEST))
}

fn text(source: impl Read) -> Option<String> {
    let mut bytes = Vec::new();
    source.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// Returns one of a manifest's main attributes, which end at the first empty line. A long value
/// continues in lines that begin with a space.
fn manifest_attribute(manifest: &str, name: &str) -> Option<String> {
    let manifest = manifest.replace("\r\n", "\n").replace("\n ", "");
    let mut attributes = manifest.lines().map_while(|line| line.split_once(':'));
    attributes.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifests_lines_are_joined_and_its_sections_are_skipped() {
        let manifest =
            "Main-Class: com.sh\r\n op.Main\r\n\r\nName: a\r\nImplementation-Title: b\r\n";
        assert_eq!(manifest_attribute(manifest, "Main-Class").unwrap(), "com.shop.Main");
        assert_eq!(manifest_attribute(manifest, "Implementation-Title"), None);
    }
}
