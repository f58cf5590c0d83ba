//! The cache can't poison a run, and stays within its bound.

use crate::support::*;
use std::path::PathBuf;

const TRAIN: &str = "train --config small.toml --set train.epochs=2";

fn packs(place: &Workplace) -> Vec<(PathBuf, Vec<u8>)> {
    let is_pack = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("samples-");
    place.files("cache").into_iter().filter(|(path, _)| is_pack(path)).collect()
}

fn pack_bytes(place: &Workplace) -> usize {
    packs(place).iter().map(|(_, bytes)| bytes.len()).sum()
}

#[test]
fn a_damaged_entry_is_made_again() {
    let place = Workplace::with_discs(10, 16, 16);
    let stack = |values: Vec<u8>| {
        let mut bytes = Vec::new();
        let array = ndarray::Array3::from_shape_vec([10, 16, 16], values).unwrap();
        ndarray_npy::WriteNpyExt::write_npy(&array, &mut bytes).unwrap();
        bytes
    };
    let (images, masks): (Vec<_>, Vec<_>) = (0..10).map(|number| disc_pair(number, 16, 16)).unzip();
    let images = stack(images.iter().flat_map(|image| image.pixels().map(|pixel| pixel[0])).collect());
    let masks = stack(masks.into_iter().flat_map(|mask| mask.into_raw()).collect());
    place
        .write("arrays/set.npz", crate::download::zipped([("images.npy".into(), images), ("masks.npy".into(), masks)]));

    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.iter_mut().skip(200).take(300).for_each(|byte| *byte ^= 1),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().rev().take(20).for_each(|byte| *byte = 0),
    ];
    for data in ["--data data", "--data arrays", "--set data.synthetic=10 --set data.size=16"] {
        place.json(&format!("{TRAIN} {data} --out sound --overwrite"));
        for damage in damages {
            for (path, mut bytes) in place.files("cache") {
                damage(&mut bytes);
                std::fs::write(path, bytes).unwrap();
            }
            place.json(&format!("{TRAIN} {data} --out again --overwrite"));
            assert_eq!(place.history("again"), place.history("sound"), "{data}");
        }
    }
}

#[test]
fn a_new_image_adds_only_itself_and_the_least_recently_used_goes_first() {
    let place = Workplace::with_discs(10, 32, 32);
    let train = |words: &str, bound: &str| {
        finish(place.command(&format!("{TRAIN} --overwrite {words}")).env("SUREFOOT_CACHE_GB", bound)).exits(0, &[]);
    };
    train("--set seed=1", "1");
    let ten = pack_bytes(&place);
    let (image, mask) = disc_pair(10, 32, 32);
    image.save(place.path("data/images/10.png")).unwrap();
    mask.save(place.path("data/masks/10.png")).unwrap();
    // Facts count towards the bound too.
    let_files_settle();
    train("--set seed=2", "1");
    assert!((ten + 4096..ten + 4096 + 200).contains(&pack_bytes(&place)));

    let at_32 = packs(&place);
    let facts = number(&place.json("cache")["bytes"]) - pack_bytes(&place) as f64;
    assert!(facts > 0.0);
    train("--set data.size=30", "1");
    train("--set seed=2", "1");
    // Room for two of the three sizes.
    train("--set data.size=28", &format!("{}", (facts + 2.4 * ten as f64) / f64::from(1 << 30)));
    assert!(at_32.iter().all(|(path, _)| path.exists()) && pack_bytes(&place) < 5 * ten / 2);

    assert!(number(&place.json("cache")["bytes"]) >= pack_bytes(&place) as f64);
    place.write("cache/samples-of-mine.txt", "mine");
    assert_eq!(place.json("cache clean")["bytes"], 0);
    assert_eq!(place.text("cache/samples-of-mine.txt"), "mine");
}

#[test]
#[cfg(target_os = "linux")]
fn a_running_job_keeps_its_entries_and_outlives_their_damage() {
    use crate::long_runs::{assert_same_result, finished, signal, start_training};
    let place = Workplace::with_discs(10, 32, 32);
    let words = "train --config small.toml --set train.epochs=60";
    let job = start_training(&place, words);
    signal("STOP", -i64::from(job.id()));
    let used = packs(&place);
    place.json(&format!("{TRAIN} --out other-labels --set data.labels=[255,0]"));
    place.run("cache clean").exits(0, &["in use"]);
    assert!(packs(&place) == used);
    for (path, bytes) in used {
        let mut file = std::fs::File::options().write(true).open(path).unwrap();
        std::io::Write::write_all(&mut file, &vec![0; bytes.len() / 2]).unwrap();
    }
    signal("CONT", -i64::from(job.id()));
    finished(job).exits(0, &["S021"]);
    place.json(&format!("{words} --out unbroken"));
    assert_same_result(&place, ["unbroken", "runs/small"]);
}
