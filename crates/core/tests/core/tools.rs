use crate::support::*;
use surefoot_core::data::tools::{clean_masks, init, pytorch, sheet};
use surefoot_core::diagnostic::Code;

#[test]
fn init_writes_its_guesses_into_a_config_that_passes() {
    let project = Project::empty();
    for n in 0..12 {
        let name = format!("p{}_s{}.png", n / 4, n % 4);
        project.save(&format!("images/{name}"), photo(n)).save(&format!("masks/{name}"), mask(n, &[0, 128, 255]));
    }
    let proposal = init::propose(&project.root, "data".as_ref(), &project.outside("cache"), &()).unwrap();
    assert_eq!(Vec::from_iter(proposal.guesses.iter().map(|guess| guess.code)), [Code::Groups, Code::NeedsLabelMap]);
    assert_eq!(project.reads(&proposal.config), disc_pixels(12, 2));
    insta::assert_snapshot!(proposal.config);
}

#[test]
fn init_never_guesses_damage_away() {
    let project = Project::clean();
    let proposal =
        init::propose(&project.write("images/1.png", "").root, "data".as_ref(), &project.outside("cache"), &())
            .unwrap();
    assert!(proposal.guesses.is_empty() && proposal.inspection.into_checked().is_err());
}

#[test]
fn clean_masks_hold_indices_and_overwrite_nothing() {
    let project = Project::with_values(&[10, 20, 30]);
    let data = project.check("data.labels = [10, 30]\ndata.ignore = 20").into_checked().unwrap();
    assert_eq!(clean_masks::write(&data, &project.outside("clean")).unwrap(), 10);
    assert_eq!(image::open(project.outside("clean/4.png")).unwrap().into_luma8(), mask(4, &[0, 255, 1]));
    assert_eq!(clean_masks::write(&data, &project.path("masks")).unwrap_err().0[0].code, Code::OutputExists);
}

#[test]
fn values_that_trip_pytorch_are_noted() {
    assert_says(&pytorch::pitfalls(&Project::clean().check("")).unwrap(), &["fails on 255", "t < n_classes", "BCE"]);
    assert!(pytorch::pitfalls(&Project::with_values(&[0, 1, 2]).check("")).is_none());
}

#[test]
fn the_sheet_shows_suspects_first() {
    let project = Project::with_masks(|number| mask(number, if number == 6 { &[255, 0] } else { &[0, 255] }));
    assert_eq!(sheet::write(&project.check(""), &project.outside("sheet.png")).unwrap(), [10, 1]);
    // The inverted mask covers its tile with sky blue.
    let sheet = image::open(project.outside("sheet.png")).unwrap().into_rgb8();
    let blue = |tile: u32| {
        (20..200)
            .flat_map(|y| (20..200).map(move |x| (232 * tile + x, y)))
            .map(|at| u32::from(sheet[at][2]))
            .sum::<u32>()
    };
    assert_eq!((0..6).max_by_key(|&tile| blue(tile)), Some(0));
}

#[test]
fn a_sheet_replaces_only_a_sheet() {
    let project = Project::clean();
    let write = |path: &std::path::Path| sheet::write(&project.check(""), path).map_err(|error| error.0[0].code);
    photo(0).save(project.outside("figure.png")).unwrap();
    for taken in [project.path("masks/1.png"), project.outside("figure.png")] {
        let before = std::fs::read(&taken).unwrap();
        assert_eq!(write(&taken), Err(Code::OutputExists));
        assert!(std::fs::read(&taken).unwrap() == before);
    }
    assert_eq!([(); 2].map(|()| write(&project.outside("sheet.png"))), [Ok([10, 0]); 2]);
}
