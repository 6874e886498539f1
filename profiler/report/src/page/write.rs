//! Puts the data, the style and the scripts into one file.

use std::io::{self, BufWriter, Write};

use base64::{engine::general_purpose::STANDARD, write::EncoderWriter};
use flate2::{Compression, write::GzEncoder};

use super::data::Data;

const PAGE: &str = include_str!("assets/page.html");
const STYLES: [&str; 7] = [
    include_str!("assets/colours.css"),
    include_str!("assets/controls.css"),
    include_str!("assets/timeline.css"),
    include_str!("assets/graph.css"),
    include_str!("assets/tables.css"),
    include_str!("assets/requests.css"),
    include_str!("assets/narrow.css"),
];
const GUARD: &str = include_str!("assets/guard.js");
/// The page joins these modules into one script, without their imports. Each must therefore come
/// after the modules that it imports, and no two may declare the same top-level name.
const MODULES: [&str; 36] = [
    include_str!("assets/data.js"),
    include_str!("assets/text.js"),
    include_str!("assets/dom.js"),
    include_str!("assets/palette.js"),
    include_str!("assets/stacks.js"),
    include_str!("assets/listing.js"),
    include_str!("assets/recording.js"),
    include_str!("assets/state.js"),
    include_str!("assets/memo.js"),
    include_str!("assets/selection.js"),
    include_str!("assets/search.js"),
    include_str!("assets/boxes.js"),
    include_str!("assets/methods.js"),
    include_str!("assets/lanes.js"),
    include_str!("assets/scene.js"),
    include_str!("assets/focus.js"),
    include_str!("assets/navigation.js"),
    include_str!("assets/layout.js"),
    include_str!("assets/details.js"),
    include_str!("assets/graph.js"),
    include_str!("assets/table.js"),
    include_str!("assets/controls.js"),
    include_str!("assets/menus.js"),
    include_str!("assets/search-box.js"),
    include_str!("assets/timeline-details.js"),
    include_str!("assets/notices.js"),
    include_str!("assets/summary.js"),
    include_str!("assets/culprits.js"),
    include_str!("assets/causes.js"),
    include_str!("assets/requests.js"),
    include_str!("assets/request-panel.js"),
    include_str!("assets/path.js"),
    include_str!("assets/timeline-paint.js"),
    include_str!("assets/cause-lanes.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/main.js"),
];

/// Writes the whole page. The data is gzipped and then encoded in base64, so that the browser
/// cannot take a name in it for markup.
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
