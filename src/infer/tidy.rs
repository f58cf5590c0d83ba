//! Cleaning up a mask: only each class's largest component, and no holes. Class 0 is the background.

use crate::config::Size;
use crate::data::Grid;
use crate::run::Postprocess;

/// Calls `visit` with each region of one label that `wanted` accepts: its pixels, and the labels around it. `None` among
/// those is the image's edge.
fn regions(
    labels: &mut [u8],
    [depth, height, width]: [usize; 3],
    steps: &[[isize; 3]],
    wanted: impl Fn(u8) -> bool,
    mut visit: impl FnMut(&mut [u8], &[u32], &[Option<u8>]),
) {
    let mut seen = vec![false; labels.len()];
    let mut region = Vec::new();
    let mut around = Vec::new();
    for start in 0..labels.len() {
        if !wanted(labels[start]) || std::mem::replace(&mut seen[start], true) {
            continue;
        }
        region.clear();
        around.clear();
        region.push(start as u32);
        let mut next = 0;
        while let Some(pixel) = region.get(next).map(|&pixel| pixel as usize) {
            next += 1;
            for &[deeper, down, right] in steps {
                let z = (pixel / width / height).checked_add_signed(deeper).filter(|&z| z < depth);
                let y = (pixel / width % height).checked_add_signed(down).filter(|&y| y < height);
                let x = (pixel % width).checked_add_signed(right).filter(|&x| x < width);
                match z.zip(y).zip(x).map(|((z, y), x)| (z * height + y) * width + x) {
                    Some(other) if labels[other] == labels[start] => {
                        region.extend((!std::mem::replace(&mut seen[other], true)).then_some(other as u32))
                    }
                    other if !around.contains(&other.map(|other| labels[other])) => {
                        around.push(other.map(|other| labels[other]))
                    }
                    _ => {}
                }
            }
        }
        visit(labels, &region, &around);
    }
}

/// To the neighbours that differ along up to so many axes. A picture has none above or below.
fn steps([depth, ..]: [usize; 3], most_axes: isize) -> Vec<[isize; 3]> {
    let all = (0..27).map(|nth| [nth / 9 - 1, nth / 3 % 3 - 1, nth % 3 - 1]);
    let is_wanted = |step: &[isize; 3]| (1..=most_axes).contains(&step.iter().map(|along| along.abs()).sum());
    all.filter(|step| is_wanted(step) && (depth > 1 || step[0] == 0)).collect()
}

/// Pixels that touch at a corner are connected. Of equals, the first stays.
pub fn keep_largest(labels: &mut [u8], shape: [usize; 3]) {
    let mut largest = vec![Vec::new(); 256];
    regions(
        labels,
        shape,
        &steps(shape, 3),
        |label| label != 0,
        |labels, region, _| {
            let best = &mut largest[usize::from(labels[region[0] as usize])];
            let dropped =
                if region.len() > best.len() { std::mem::replace(best, region.into()) } else { region.into() };
            for &pixel in &dropped {
                labels[pixel as usize] = 0;
            }
        },
    );
}

/// A hole is background that one class encloses.
pub fn fill_holes(labels: &mut [u8], shape: [usize; 3]) {
    regions(
        labels,
        shape,
        &steps(shape, 1),
        |label| label == 0,
        |labels, region, around| {
            if let [Some(class)] = around {
                for &pixel in region {
                    labels[pixel as usize] = *class;
                }
            }
        },
    );
}

/// To each of a head's planes.
pub fn apply(planes: &mut [u8], size: Size, volume: Option<Grid>, finish: Postprocess) {
    let shape = volume.map_or([1, size.height, size.width], |grid| grid.shape);
    for plane in planes.chunks_exact_mut(size.pixels()) {
        if finish.largest {
            keep_largest(plane, shape);
        }
        if finish.fill_holes {
            fill_holes(plane, shape);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(tidy: fn(&mut [u8], [usize; 3]), rows: [&str; 4]) -> Vec<String> {
        let mut labels = Vec::from_iter(rows.concat().bytes().map(|digit| digit - b'0'));
        tidy(&mut labels, [1, 4, rows[0].len()]);
        labels.chunks(rows[0].len()).map(|row| row.iter().map(u8::to_string).collect()).collect()
    }

    #[test]
    fn each_class_keeps_its_largest_component() {
        assert_eq!(after(keep_largest, ["10020", "00100", "01002", "10012"]), ["00000", "00100", "01002", "10002"]);
    }

    #[test]
    fn in_a_volume_components_and_holes_reach_across_planes() {
        // The last row of one plane doesn't touch the first of the next.
        let mut labels = [[1, 0, 0], [1, 0, 0], [0, 0, 0], [0, 0, 1]].concat();
        keep_largest(&mut labels, [4, 3, 1]);
        assert_eq!(labels, [[1, 0, 0], [1, 0, 0], [0; 3], [0; 3]].concat());
        let mut tube = [1, 1, 1, 1, 0, 1, 1, 1, 1].repeat(3);
        fill_holes(&mut tube, [3; 3]);
        assert_eq!(tube.iter().filter(|&&label| label == 0).count(), 3);
        (tube[4], tube[22]) = (1, 1);
        fill_holes(&mut tube, [3; 3]);
        assert_eq!(tube, [1; 27]);
    }

    #[test]
    fn only_what_one_class_encloses_is_filled() {
        assert_eq!(
            after(fill_holes, ["010110", "101012", "010200", "000000"]),
            ["010110", "111012", "010200", "000000"]
        );
    }
}
