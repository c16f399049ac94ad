//! The console's files, which are built into the binary as they are written.

pub(crate) struct Asset {
    pub path: &'static str,
    pub bytes: &'static [u8],
}

macro_rules! assets {
    ($($file:literal)*) => {
        pub(crate) static ASSETS: &[Asset] = &[
            Asset { path: "/", bytes: include_bytes!("../assets/index.html") },
            Asset { path: "/descriptors.bin", bytes: loglane_proto::DESCRIPTORS },
            $(Asset { path: concat!("/", $file), bytes: include_bytes!(concat!("../assets/", $file)) },)*
        ];
    };
}

assets! {
    "base.css" "icon.svg" "main.js" "pages.css" "parts.css"
    "cluster/cluster.js"
    "groups/actions.js" "groups/group.js" "groups/health.js" "groups/list.js" "groups/members.js"
    "groups/rebalances.js" "groups/spread.js"
    "lib/address.js" "lib/api.js" "lib/dom.js" "lib/format.js" "lib/live.js" "lib/protobuf.js"
    "topics/browse.js" "topics/list.js" "topics/produce.js" "topics/reader.js" "topics/record.js"
    "topics/records.js" "topics/topic.js" "topics/usage.js"
    "ui/chart.js" "ui/dialog.js" "ui/fields.js" "ui/keys.js" "ui/parts.js" "ui/table.js"
}

impl Asset {
    pub fn media_type(&self) -> &'static str {
        match self.path.rsplit_once('.').map(|(_, extension)| extension) {
            None => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            Some(_) => "application/octet-stream",
        }
    }
}
