//! Puts the data, the style and the scripts into one file.

use std::io::{self, BufWriter, Write};

use base64::{engine::general_purpose::STANDARD, write::EncoderWriter};
use flate2::{Compression, write::GzEncoder};

use super::data::Data;

const PAGE: &str = include_str!("page/page.html");
const STYLES: [&str; 6] = [
    include_str!("page/colours.css"),
    include_str!("page/controls.css"),
    include_str!("page/timeline.css"),
    include_str!("page/graph.css"),
    include_str!("page/tables.css"),
    include_str!("page/narrow.css"),
];
const GUARD: &str = include_str!("page/guard.js");
/// Each comes after those that it imports. The page has them in one scope.
const MODULES: [&str; 25] = [
    include_str!("page/data.js"),
    include_str!("page/words.js"),
    include_str!("page/dom.js"),
    include_str!("page/palette.js"),
    include_str!("page/stacks.js"),
    include_str!("page/recording.js"),
    include_str!("page/state.js"),
    include_str!("page/memo.js"),
    include_str!("page/selection.js"),
    include_str!("page/search.js"),
    include_str!("page/boxes.js"),
    include_str!("page/methods.js"),
    include_str!("page/lanes.js"),
    include_str!("page/scene.js"),
    include_str!("page/layout.js"),
    include_str!("page/details.js"),
    include_str!("page/graph.js"),
    include_str!("page/table.js"),
    include_str!("page/controls.js"),
    include_str!("page/summary.js"),
    include_str!("page/requests.js"),
    include_str!("page/timeline-paint.js"),
    include_str!("page/timeline-details.js"),
    include_str!("page/timeline.js"),
    include_str!("page/main.js"),
];

/// The data is gzipped and then in base64, in which no name can be taken for markup.
pub fn write_page(data: &Data, into: &mut dyn Write) -> io::Result<()> {
    let scripts = MODULES.map(without_imports).join("\n");
    let page = PAGE
        .replace("/*guard*/", GUARD)
        .replace("/*style*/", &STYLES.concat())
        .replace("/*scripts*/", &scripts);
    let (before, after) = page.split_once("/*data*/").unwrap_or_default();
    into.write_all(before.as_bytes())?;
    let packer = GzEncoder::new(EncoderWriter::new(&mut *into, &STANDARD), Compression::new(4));
    let mut packer = BufWriter::new(packer);
    serde_json::to_writer(&mut packer, data)?;
    packer.into_inner()?.finish()?.finish()?;
    into.write_all(after.as_bytes())
}

fn without_imports(module: &str) -> String {
    let mut is_in_import = false;
    let is_kept = |line: &&str| {
        let is_import = is_in_import || line.starts_with("import ");
        is_in_import = is_import && !line.ends_with(";\n");
        !is_import
    };
    module.split_inclusive('\n').filter(is_kept).collect()
}
