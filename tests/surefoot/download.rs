//! `download`, on synthetic archives in ISIC's layout. Their checksums can't be the real ones.

use crate::server::{Reply, Server};
use crate::support::*;
use std::io::{Cursor, Write};
use surefoot::fetch::{Archive, Dataset, Fetch, ISIC_2017, Source};
use zip::write::SimpleFileOptions;

pub fn zipped(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(name, SimpleFileOptions::DEFAULT.compression_method(zip::CompressionMethod::Deflated)).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn archive(file: &str) -> Vec<u8> {
    let name = file.trim_end_matches(".zip");
    let numbers = [("Training", 0..8), ("Validation", 8..11), ("Test", 11..13)]
        .into_iter()
        .find(|(split, _)| name.contains(split));
    zipped(numbers.unwrap().1.map(|number| {
        let (image, mask) = disc_pair(number, 64, 48);
        let mut bytes = Cursor::new(Vec::new());
        let ending = if name.ends_with("Data") {
            image.write_to(&mut bytes, image::ImageFormat::Jpeg).map(|()| ".jpg")
        } else {
            mask.write_to(&mut bytes, image::ImageFormat::Png).map(|()| "_segmentation.png")
        };
        (format!("{name}/ISIC_{number:07}{}", ending.unwrap()), bytes.into_inner())
    }))
}

pub fn save_archives(place: &Workplace, folder: &str) {
    for Archive { name, .. } in ISIC_2017.archives {
        std::fs::write(place.path(&format!("{folder}/{name}.zip")), archive(name)).unwrap();
    }
}

fn download(server: &Server) -> String {
    format!("download isic2017 --from {} --ignore-checksums", server.address)
}

#[test]
fn the_preset_trains_after_a_download_through_every_kind_of_trouble() {
    let server = Server::start(|request, before| {
        let bytes = archive(&request.file);
        match (&*request.method, before, &*request.file) {
            ("HEAD", ..) => Reply::whole(bytes),
            (_, 0, "ISIC-2017_Validation_Data.zip") => Reply::whole("<html>Sign in to use this network</html>"),
            (_, 0, "ISIC-2017_Test_v2_Data.zip") => Reply::Status(503),
            (_, 0, _) => Reply::File { most: bytes.len() / 2, bytes, takes_ranges: true },
            (.., "ISIC-2017_Training_Data.zip") => Reply::File { bytes, takes_ranges: true, most: 900 },
            _ => Reply::File { bytes, takes_ranges: false, most: usize::MAX },
        }
    });
    let place = Workplace::empty();
    place.run("train --config isic2017.toml").exits(3, &["`surefoot download isic2017`"]);
    place.run(&download(&server)).exits(0, &["6 archives", "CC0", "Codella"]);
    assert!(
        server
            .requests()
            .iter()
            .filter(|request| request.file.contains("Training_Data") && request.from.is_some())
            .count()
            > 5
    );
    place
        .run("train --config isic2017.toml --set train.max_steps=1")
        .exits(0, &["8 train, 3 val, 2 test", "256×256", "isic2017-cpu.toml"]);
    let asked = server.requests().len();
    place.run(&download(&server)).exits(0, &[]);
    assert!(server.requests().len() == asked && !place.path("data/isic2017/.download").exists());
}

#[test]
fn half_a_data_set_is_not_trained_on_and_the_next_try_goes_on() {
    let server = Server::start(|request, before| match (&*request.file, before) {
        ("ISIC-2017_Training_Data.zip", 0) => {
            Reply::File { bytes: archive(&request.file), takes_ranges: true, most: 1000 }
        }
        ("ISIC-2017_Training_Data.zip", 1) => Reply::Status(403),
        _ => Reply::whole(archive(&request.file)),
    });
    let place = Workplace::empty();
    place.run(&download(&server)).exits(4, &["S017", "403", "goes on where it stopped"]);
    place.run("train --config isic2017.toml").exits(3, &["`surefoot download isic2017`"]);
    let asked = server.requests().len();
    place.run(&download(&server)).exits(0, &["1 archive,"]);
    let again = Vec::from_iter(
        server.requests()[asked..].iter().filter(|request| request.method == "GET").map(|request| request.from),
    );
    assert_eq!(again, [Some(1000)]);
}

#[test]
fn an_error_page_is_never_taken_for_an_archive() {
    let place = Workplace::empty();
    let server = Server::start(|_, _| Reply::whole("<html>Access denied</html>"));
    place.run(&download(&server)).exits(4, &["not a .zip file", "--from"]);
    assert_eq!(place.path("data/isic2017/.download").read_dir().unwrap().count(), 1, "only the lock");
}

#[test]
fn a_wrong_checksum_keeps_the_file_and_offers_a_way_on() {
    let place = Workplace::empty();
    let server = Server::start(|request, _| Reply::whole(archive(&request.file)));
    let first = ISIC_2017.archives[0].name;
    place
        .run(&format!("download isic2017 --from {}", server.address))
        .exits(4, &["S018", ISIC_2017.archives[0].md5, "--ignore-checksums"]);
    assert!(place.read(&format!("data/isic2017/.download/{first}.zip")) == archive(first));
    place.run(&download(&server)).exits(0, &["warning[S018]"]);
    assert_eq!(server.requests().iter().filter(|request| request.method == "GET").count(), 6);
}

#[test]
fn a_right_checksum_passes() {
    let place = Workplace::empty();
    let bytes = zipped([("one/a.txt".into(), b"text".into())]);
    let archives = Box::leak([Archive { name: "one", md5: format!("{:x}", md5::compute(&bytes)).leak() }].into());
    std::fs::write(place.path("zips/one.zip"), bytes).unwrap();
    let dataset = Dataset { archives, ..ISIC_2017 };
    let warnings =
        Fetch::plan(&dataset, Source::Folder(place.path("zips")), &place.path("out")).unwrap().run(false, &()).unwrap();
    assert!(warnings.0.is_empty() && place.text("out/one/a.txt") == "text" && place.path("zips/one.zip").exists());
}

#[test]
fn a_proxy_is_used_if_one_is_set() {
    let mirror = Server::start(|_, _| Reply::Status(403));
    let proxy = Server::start(|request, _| Reply::whole(archive(&request.file)));
    let socks = proxy.address.replace("http", "socks5");
    for variables in
        [vec![("HTTPS_PROXY", &proxy.address), ("ALL_PROXY", &mirror.address)], vec![("all_proxy", &socks)]]
    {
        let place = Workplace::empty();
        let mut command = place.command(&download(&mirror));
        for name in ["no_proxy", "all_proxy", "https_proxy", "http_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        finish(command.envs(variables)).exits(0, &[]);
    }
    assert!(mirror.requests().is_empty());
}

#[test]
fn archives_that_escape_swell_or_are_damaged_are_refused() {
    let place = Workplace::empty();
    let from_folder = "download isic2017 --from zips --ignore-checksums";
    place.run(from_folder).exits(3, &["lacks 6 archives"]);
    save_archives(&place, "zips");
    let mut damaged = archive("Training_Data");
    damaged[200] ^= 0xff;
    let cases = [
        (zipped([("../../../escaped".into(), vec![1])]), "leads out of the folder"),
        (zipped([("zeros".into(), vec![0; 80 << 20])]), "would grow"),
        (damaged, "is damaged"),
        (b"PK".into(), "can't unpack"),
    ];
    for (bytes, cause) in cases {
        std::fs::write(place.path(&format!("zips/{}.zip", ISIC_2017.archives[0].name)), bytes).unwrap();
        place.run(from_folder).exits(4, &["S018", cause]);
        assert!(
            place.path("data").read_dir().unwrap().count() == 1
                && place.path("data/isic2017/.download").read_dir().unwrap().count() == 1
        );
    }
}

#[test]
fn a_busy_server_is_waited_for_as_long_as_it_asks_within_reason() {
    for line in ["retry-after: 2", "ratelimit: \"resolvers\";r=0;t=2"] {
        let first = std::sync::OnceLock::new();
        let server = Server::start(move |request, _| match &*request.method {
            "GET" if first.get_or_init(std::time::Instant::now).elapsed().as_secs() < 2 => {
                Reply::With(429, line.into())
            }
            _ => Reply::whole(archive(&request.file)),
        });
        Workplace::empty().run(&download(&server)).exits(0, &[]);
        assert_eq!(server.requests().iter().filter(|request| request.method == "GET").count(), 6 + 1);
    }
    let server = Server::start(|_, _| Reply::With(429, "retry-after: Fri, 01 Jan 2100 00:00:00 GMT".into()));
    Workplace::empty().run(&download(&server)).exits(4, &["asks to wait"]);
}
