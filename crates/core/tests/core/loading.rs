use crate::support::*;
use image::{GrayImage, Luma};
use std::collections::BTreeSet;
use surefoot_core::data::{Batch, CheckedDataset, Epoch, IGNORE, Progress, SampleCache, Split};
use surefoot_core::diagnostic::Code;

fn batches(data: &CheckedDataset, epoch: usize) -> Vec<Batch> {
    let store = SampleCache::open(data, Split::Train, &()).unwrap();
    Epoch::training(&store, &data.plan, epoch).run(Vec::from_iter)
}

fn checked(project: &Project, config: &str) -> CheckedDataset {
    project.check(&format!("data.val_fraction = 0\n{config}")).into_checked().unwrap()
}

#[test]
fn masks_move_with_their_images_and_gain_no_labels() {
    let project = Project::with_values(&[0, 5, 9]);
    for n in 0..10 {
        _ = project.save(&format!("images/{n}.png"), mask(n, &[20, 120, 220]));
    }
    for (config, poses) in [
        ("data.size = 32", 8),
        ("data.size = [37, 51]", 4),
        ("augment.flip = 'horizontal'", 2),
        ("augment.flip = 'none'", 1),
    ] {
        let data = checked(&project, &format!("data.labels = [0, 5, 9]\ntrain.batch_size = 10\n{config}"));
        let mut seen = BTreeSet::new();
        for Batch { images, labels, samples } in (1..40).flat_map(|epoch| batches(&data, epoch)) {
            assert_eq!(BTreeSet::from_iter(&labels), BTreeSet::from([&0, &1, &2]));
            // Only on outlines, where the image is blended and the mask is not, may they differ.
            let apart = images
                .into_floats()
                .iter()
                .zip(&labels)
                .filter(|&(value, &label)| (value - 20.0 - 100.0 * f32::from(label)).abs() > 50.0)
                .count();
            assert!(25 * apart < labels.len(), "{config}: {apart}");
            seen.insert(
                labels.chunks(labels.len() / 10).zip(samples).find(|(_, sample)| *sample == 0).unwrap().0.to_vec(),
            );
        }
        assert_eq!(seen.len(), poses, "{config}");
    }
}

#[test]
fn an_epoch_is_a_function_of_seed_and_number_and_keeps_its_short_batch() {
    let project = Project::clean();
    let order = |config, epoch| {
        Vec::from_iter(batches(&checked(&project, config), epoch).into_iter().map(|batch| batch.samples))
    };
    assert_eq!(order("", 1), order("", 1));
    assert!(order("", 1) != order("", 2) && order("", 1) != order("seed = 1", 1));
    assert_eq!((order("", 1)[1].len(), BTreeSet::from_iter(order("", 1).concat()).len()), (2, 10));
}

#[test]
fn a_last_sample_that_batch_norm_cannot_take_alone_joins_the_batch_before() {
    let project = Project::clean();
    let data = checked(&project, "data.size = 16\ntrain.batch_size = 3");
    assert_eq!(Vec::from_iter(batches(&data, 1).iter().map(|batch| batch.samples.len())), [3, 3, 4]);
    assert_says(data.diagnostics.with_code(Code::SmallBatch).unwrap(), &["joins the batch before"]);
}

#[test]
fn an_edited_mask_is_noticed_even_with_its_size_and_time_kept() {
    let project = Project::clean();
    let name = project.remove("masks/0.png").save("masks/0.bmp", mask(0, &[0, 255])).path("masks/0.bmp");
    // Only files that have been left alone for two seconds are remembered.
    std::thread::sleep(std::time::Duration::from_millis(2100));
    let foreground = || {
        batches(&checked(&project, ""), 1).iter().flat_map(|batch| &batch.labels).filter(|&&label| label == 1).count()
    };
    assert_eq!([foreground(), foreground()], [3050; 2]);
    let time = name.metadata().unwrap().modified().unwrap();
    project.save("masks/0.bmp", mask(0, &[0, 255, 255]));
    std::fs::File::options().write(true).open(&name).unwrap().set_modified(time).unwrap();
    assert_eq!(foreground(), 3050 + 305);
}

#[test]
fn a_damaged_cache_is_rebuilt() {
    struct Builds(std::sync::atomic::AtomicUsize);
    impl Progress for Builds {
        fn start(&self, _: &str, _: usize) {
            self.0.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        }
    }
    let project = Project::clean();
    let builds = Builds(0.into());
    let open = || SampleCache::open(&checked(&project, ""), Split::Train, &builds).unwrap().normalisation();
    let first = [open(), open()];
    for entry in project.outside("cache").read_dir().unwrap() {
        std::fs::write(entry.unwrap().path(), "cut short").unwrap();
    }
    assert_eq!([open(), open()], first);
    assert_eq!(builds.0.into_inner(), 2);
}

#[test]
fn a_file_that_changes_after_the_check_is_never_trained_on() {
    let project = Project::clean();
    let data = checked(&project, "");
    project.save("masks/4.png", GrayImage::from_pixel(SIDE, SIDE, Luma([255])));
    assert_says(
        SampleCache::open(&data, Split::Train, &()).err().unwrap().with_code(Code::Changed).unwrap(),
        &["masks/4.png"],
    );
}

#[test]
fn patches_are_cut_at_full_resolution_and_find_a_rare_object() {
    let project = Project::clean();
    for number in 0..10 {
        let is_object = |x: u32, y: u32| x / 4 == 50 + number && y / 4 == 3;
        let noise = |x: u32, y: u32| ((x * x + y * y * (number + 2)) % 97) as u8;
        project.save(
            &format!("images/{number}.png"),
            GrayImage::from_fn(300, 200, |x, y| Luma([noise(x, y) + 150 * u8::from(is_object(x, y))])),
        );
        project.save(
            &format!("masks/{number}.png"),
            GrayImage::from_fn(300, 200, |x, y| Luma([255 * u8::from(is_object(x, y))])),
        );
    }
    let share_with_object = |foreground: f64| {
        let all = batches(&checked(&project, &format!("data.patch = 32\ndata.foreground = {foreground}")), 1);
        let labels = Vec::from_iter(all.iter().flat_map(|batch| batch.labels.clone()));
        let values = all.into_iter().flat_map(|batch| batch.images.into_floats());
        assert!(values.zip(&labels).all(|(value, &label)| (value >= 150.0) == (label == 1)));
        assert_eq!(labels.len(), 10 * 59 * 32 * 32);
        labels.chunks(32 * 32).filter(|patch| patch.contains(&1)).count() as f64 / 590.0
    };
    assert!(
        share_with_object(0.0) < 0.05
            && (0.25..0.45).contains(&share_with_object(0.33))
            && share_with_object(1.0) == 1.0
    );

    let beyond = batches(&checked(&project, "data.patch = 256\ndata.patches = 1\ntrain.batch_size = 10"), 1);
    assert_eq!(beyond[0].labels.iter().filter(|&&label| label == IGNORE).count(), 10 * 56 * 256);
}

#[test]
fn a_warp_moves_masks_with_their_images_and_ignores_what_is_outside_the_frame() {
    let project = Project::with_values(&[0, 5, 9]);
    for n in 0..10 {
        _ = project.save(&format!("images/{n}.png"), mask(n, &[20, 120, 220]));
    }
    let of = |setting: &str| {
        batches(
            &checked(
                &project,
                &format!("data.labels = [0, 5, 9]\ntrain.batch_size = 10\naugment.chance = 1\n{setting}"),
            ),
            1,
        )
        .remove(0)
    };
    for setting in [
        "augment.rotate = 45",
        "augment.scale = 0.5",
        "augment.shift = 0.2",
        "augment.elastic = 0.1",
        "augment.rotate = 90\ndata.patch = 48",
    ] {
        let Batch { images, labels, .. } = of(setting);
        assert!(labels == of(setting).labels && labels != of("").labels, "{setting}");
        assert_eq!(BTreeSet::from_iter(&labels), BTreeSet::from([&0, &1, &2, &IGNORE]), "{setting}");
        let counted = images.into_floats().into_iter().zip(&labels).filter(|(_, label)| **label != IGNORE);
        let apart = counted.filter(|&(value, &label)| (value - 20.0 - 100.0 * f32::from(label)).abs() > 50.0).count();
        assert!(40 * apart < labels.len(), "{setting}: {apart}");
    }
}

#[test]
fn each_change_of_looks_leaves_the_labels_and_is_the_same_on_any_number_of_threads() {
    let project = Project::clean();
    for n in 0..10 {
        let grey = mask(n, &[60, 160]);
        project.save(
            &format!("images/{n}.png"),
            image::RgbImage::from_fn(SIDE, SIDE, |x, y| [grey[(x, y)][0], 100, 40].into()),
        );
    }
    let of = |setting: &str, threads| {
        let data = checked(&project, &format!("train.batch_size = 10\naugment.chance = 1\n{setting}"));
        let batch = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap()
            .install(|| batches(&data, 1).remove(0));
        (batch.images.into_floats(), batch.labels)
    };
    let plain = of("", 1);
    for (name, amount) in
        [("brightness", 0.3), ("contrast", 0.3), ("gamma", 0.3), ("colour", 0.3), ("blur", 2.0), ("noise", 0.1)]
    {
        let [changed, again] = [1, 12].map(|threads| of(&format!("augment.{name} = {amount}"), threads));
        let apart = changed.0.iter().zip(&plain.0).map(|(a, b)| (a - b).abs()).sum::<f32>() / plain.0.len() as f32;
        assert!(changed == again && changed.1 == plain.1 && (0.2..20.0).contains(&apart), "{name}: {apart}");
    }
}

#[test]
fn folds_share_out_all_but_the_test_split_and_keep_groups_whole() {
    let project = Project::clean();
    let config = "data.test_fraction = 0.2\ndata.folds = 3";
    let names = |config: &str, fold: usize, split| {
        BTreeSet::from_iter(
            checked(&project, &format!("{config}\ndata.fold = {fold}"))
                .split(split)
                .map(|sample| sample.pair.name.clone()),
        )
    };
    let folds = [1, 2, 3].map(|fold| names(config, fold, Split::Val));
    assert_eq!(folds.each_ref().map(BTreeSet::len), [3, 3, 2]);
    assert!(
        names(config, 1, Split::Train) == &folds[1] | &folds[2]
            && names(config, 1, Split::Test) == names(config, 3, Split::Test)
    );
    assert_eq!(names("data.folds = 3\ndata.group = '^[0-5]()'", 1, Split::Val).len(), 6);
    assert!(project.check("data.folds = 11\ndata.fold = 11").into_checked().is_err());
}
