//! What is said when the masks' values can't be read without guessing. Each first fix is complete: it raises no second
//! question.

use super::{Answer, Census, LabelMap, Reader, counts_from_zero, is_exactly};
use crate::config::{MaskValue, Selector, StatedLabels, selectors_to_toml, setting};
use crate::data::read::mask::Encoding;
use crate::data::read::survey::Sample;
use crate::diagnostic::{Code, Diagnostic};
use crate::limits;
use crate::words::{agree, count, list, percent};
use std::collections::BTreeMap;

pub fn labels_line(classes: impl IntoIterator<Item = Selector>) -> String {
    setting("data.labels", classes.into_iter().map(|class| class.to_toml()).collect::<Vec<_>>())
}

fn each(values: &[&MaskValue]) -> Vec<Selector> {
    values.iter().map(|&value| Selector::One(value.clone())).collect()
}

const NEAREST: &str = "data.unlisted = \"nearest\"";

impl<'a> Reader<'a> {
    /// `lines`, with whatever else must change for there to be `classes` classes.
    fn with_classes(&self, classes: usize, lines: impl IntoIterator<Item = String>) -> Vec<String> {
        let names = self.plan.data.names.as_ref().filter(|names| names.len() != classes).map(|names| {
            setting(
                "data.names",
                (0..classes)
                    .map(|id| names.get(id).cloned().unwrap_or_else(|| format!("class {id}")))
                    .collect::<Vec<_>>(),
            )
        });
        let weights =
            self.plan.wrong_weights(classes).into_iter().flat_map(|error| error.help).flat_map(|help| help.settings);
        lines.into_iter().chain(self.plan.head_settings(classes)).chain(names).chain(weights).collect()
    }

    /// The lines that make each of `values` a class. The one that lies most along the border is the background.
    fn as_classes(&self, values: &[&'a MaskValue]) -> Vec<String> {
        let mut values = values.to_vec();
        let border = |index: &usize| {
            (
                *values[*index] == MaskValue::whole(0),
                self.census.values.get(values[*index]).map(|total| total.extent.border),
            )
        };
        let background = (0..values.len()).max_by_key(border).unwrap_or(0);
        values[..=background].rotate_right(1);
        self.with_classes(values.len(), [labels_line(each(&values))])
    }

    fn all_but_zero(&self) -> Vec<String> {
        self.with_classes(2, [labels_line([Selector::whole(0), Selector::Other])])
    }

    fn ignoring(&self, values: &[&MaskValue]) -> String {
        setting("data.ignore", selectors_to_toml(&[self.ignore.clone(), each(values)].concat()))
    }

    fn found(&self) -> String {
        let share = |value: &&MaskValue| {
            format!("{value} ({})", percent(self.census.values[*value].extent.pixels, self.census.pixels))
        };
        format!("the masks hold {}", list(self.kept.iter().map(share)))
    }

    /// Some programs number a palette anew for each file, so that an index means nothing.
    pub(super) fn ask_about_palettes(&self) -> Answer<()> {
        if self.plan.origin("data.palette").is_some() {
            return Ok(());
        }
        let mut entries = BTreeMap::new();
        for sample in self.census.samples {
            for tally in &sample.facts.mask.tallies {
                if let Some(shown) = tally.shown {
                    _ = entries.entry((&tally.value, shown)).or_insert(sample);
                }
            }
        }
        let entries = Vec::from_iter(entries);
        let all_grey = entries.iter().all(|((_, shown), _)| MaskValue::colour(*shown).number().is_some());
        let disagreeing =
            entries.array_windows().find(|[a, b]| a.0.0 == b.0.0).map(|pair| ("the masks' palettes disagree", pair));
        // White on black, with white first: by its indices it would read inverted.
        let reordered = || {
            entries
                .array_windows()
                .find(|[a, b]| all_grey && a.0.1 > b.0.1)
                .map(|pair| ("the palette's greys are not in order", pair))
        };
        let Some((message, examples)) = disagreeing.or_else(reordered) else { return Ok(()) };
        let question = Diagnostic::error(Code::MixedConventions, message)
            .findings(examples.map(|((index, rgb), sample)| {
                (&sample.pair.mask, format!("index {index} is shown as {}", MaskValue::Colour(rgb)))
            }))
            .fix("if the colours that a viewer shows are the labels, set", [setting("data.palette", "colours")])
            .fix("if the indices are, set", [setting("data.palette", "indices")]);
        Err(question.into())
    }

    /// Masks from 0 to 1 beside soft ones from 0 to 255. No map can read both, because a 1 is noise in the second kind.
    pub(super) fn refuse_two_scales(&self) -> Answer<()> {
        let top = |sample: &Sample| sample.facts.mask.tallies.last().and_then(|tally| tally.value.number());
        let is_dim =
            |sample: &Sample| !sample.facts.mask.lossy && top(sample).is_some_and(|top| 0.5 < top && top <= 1.0);
        let (dim, bright): (Vec<_>, Vec<_>) = self.census.samples.iter().cloned().partition(is_dim);
        let is_soft = |samples| Census::new(samples).soft_edges().is_some();
        let reaches_255 = bright.iter().any(|sample| top(sample) > Some(200.0));
        if dim.is_empty() || !reaches_255 || !(is_soft(&bright) || is_soft(&dim)) {
            return Ok(());
        }
        let message = format!("{} run from 0 to 1, and {} from 0 to 255", count(dim.len(), "mask"), bright.len());
        let error = Diagnostic::error(Code::MixedConventions, message)
            .findings(
                bright
                    .iter()
                    .take(1)
                    .map(|sample| (&sample.pair.mask, "up to 255"))
                    .chain(dim.iter().map(|sample| (&sample.pair.mask, "up to 1"))),
            )
            .note("some have soft edges or noise, so a 1 is foreground in one kind and background in the other")
            .help("save them all on one scale, as with (mask > mask.max() / 2) * 255");
        Err(error.into())
    }

    pub(super) fn no_foreground(&self) -> Box<Diagnostic> {
        let hidden: Vec<_> =
            self.census.values.keys().filter(|value| self.kept.binary_search(value).is_err()).collect();
        let error = if hidden.is_empty() {
            let message = match self.kept[..] {
                [only] => format!("every pixel of every mask is {only}, so there is nothing to learn"),
                _ => "the label map puts every pixel in one class, so there is nothing to learn".into(),
            };
            let help = match self.plan.data.labels {
                Some(_) => format!("{}: put them in different classes", self.found()),
                None => "export the masks again; dividing a 0/1 mask by 255, or casting floats to integers, leaves only zeros".into(),
            };
            let files = self.census.samples.iter().map(|sample| &sample.pair.mask);
            Diagnostic::error(Code::NoForeground, message)
                .files(files)
                .mark(self.plan.origin("data.labels"), "this map")
                .help(help)
        } else {
            Diagnostic::error(Code::NoForeground, format!("ignoring {} hides all the foreground", list(&hidden)))
                .findings(self.census.holders(|value| hidden.contains(&&value)))
                .mark(self.plan.origin("data.ignore"), "left out of the loss and the scores")
                .note("the model would learn to find nothing, with an accuracy near 100%")
                .fix("if these pixels are the objects, set", ["data.ignore = []"])
        };
        error.into()
    }

    pub(super) fn wrong_class_count(&self, map: &LabelMap) -> Box<Diagnostic> {
        let classes = map.classes.len();
        let mut error = match self.wanted() {
            Some(wanted) if classes <= limits::CLASSES => {
                let error = Diagnostic::error(
                    Code::ClassCount,
                    format!("the data has {classes} classes, and the config has {wanted}"),
                );
                let error = self.plan.mark_head(error).mark(self.plan.origin("data.names"), "one name for each class");
                error.note(self.found()).fix(format!("for {classes} classes, set"), self.with_classes(classes, []))
            }
            _ => Diagnostic::error(
                Code::ClassCount,
                format!("the data has {classes} classes, and the limit is {}", limits::CLASSES),
            )
            .help("merge classes in `data.labels`"),
        };
        if classes > 2 {
            error = error.fix("or, to find all objects as one class, set", self.all_but_zero());
        }
        error.into()
    }

    pub(super) fn unknown_labels(&self, map: &LabelMap, unknown: &[&'a MaskValue]) -> Box<Diagnostic> {
        let holders = self.census.holders(|value| unknown.binary_search(&value).is_ok());
        let them = list(unknown);
        let number = unknown.len();
        let message = format!("{} {them} {} no class", agree(number, "label", "labels"), agree(number, "has", "have"));
        let note = format!(
            "{} of {} {} {}; the model has no output for that",
            holders.len(),
            count(self.census.samples.len(), "mask"),
            agree(holders.len(), "holds", "hold"),
            agree(number, "it", "them")
        );
        let mut error = Diagnostic::error(Code::UnknownLabel, message).findings(holders).note(note);
        error = match self.plan.origin("data.labels") {
            Some(origin) => error.mark(origin, format!("doesn't list {them}")),
            None => self.plan.mark_head(error),
        };

        let mut fixes = Vec::new();
        let stated = matches!(self.plan.data.labels, Some(StatedLabels::Map(_))) || !self.convention.classes.is_empty();
        let classes = map.classes.len() + number;
        if !stated
            && unknown.iter().all(|value| value.as_whole().is_some_and(|id| (0..limits::CLASSES as i64).contains(&id)))
        {
            fixes.push(("if each is a class, set", self.with_classes(self.highest_index() + 1, [])));
        } else if classes <= limits::CLASSES {
            let listed = map.classes.iter().map(|class| selectors_to_toml(&class.values));
            let labels: Vec<_> = listed.chain(each(unknown).iter().map(Selector::to_toml)).collect();
            fixes.push(("if each is a class, set", self.with_classes(classes, [setting("data.labels", labels)])));
        }
        let ignoring = if number <= 32 { self.ignoring(unknown) } else { setting("data.unlisted", "ignore") };
        let marks_ignore = unknown.iter().all(|value| value.as_whole().is_some_and(|id| id == 255 || id < 0));
        fixes.insert(
            if marks_ignore { 0 } else { fixes.len() },
            ("if these pixels are unlabelled, set", vec![ignoring]),
        );
        if unknown.iter().all(|value| !self.census.values[value].solid && !matches!(value, MaskValue::Name(_))) {
            fixes.insert(
                usize::from(marks_ignore),
                ("if they are stray pixels or blended edges, set", vec![NEAREST.into()]),
            );
        } else if map.classes.len() == 2 && !stated {
            fixes.push(("if all but 0 is foreground, set", self.all_but_zero()));
        }
        fixes.into_iter().fold(error, |error, (text, lines)| error.fix(text, lines)).into()
    }

    pub(super) fn ask_about_unset_pixels(&self, channels: Vec<Selector>) -> Box<Diagnostic> {
        let with_background = labels_line([Selector::whole(0)].into_iter().chain(channels.clone()));
        Diagnostic::error(
            Code::NeedsLabelMap,
            "the masks have one channel for each class, and some pixels are set in none",
        )
        .findings(self.census.holders(|value| value.number().is_some()))
        .fix("if those are background, set", self.with_classes(channels.len() + 1, [with_background]))
        .fix("if they are unlabelled, set", self.with_classes(channels.len(), [self.ignoring(&[&MaskValue::whole(0)])]))
        .into()
    }

    pub(super) fn ask_about_objects(&self) -> Box<Diagnostic> {
        let finding = |sample: &'a Sample| (&sample.pair.mask, count(sample.facts.mask.tallies.len(), "value"));
        let question = Diagnostic::error(Code::NeedsLabelMap, "the masks seem to give each object a number of its own")
            .findings(self.census.samples.iter().map(finding))
            .fix("if all that isn't 0 is foreground, set", self.all_but_zero());
        self.offer_indices(question).into()
    }

    fn offer_indices(&self, question: Diagnostic) -> Diagnostic {
        let fits = |value: &&MaskValue| value.as_whole().is_some_and(|id| (0..limits::CLASSES as i64).contains(&id));
        if !self.kept.iter().all(fits) {
            return question;
        }
        let classes = self.wanted().unwrap_or(0).max(self.highest_index() + 1);
        question.fix(
            "if each number is its class's number, set",
            self.with_classes(classes, [setting("data.labels", "indices")]),
        )
    }

    pub(super) fn ask_about_mixture(&self) -> Option<Box<Diagnostic>> {
        let [one, full] = [1, 255].map(MaskValue::whole);
        if !is_exactly(&self.kept, &[0, 1, 255])
            || self.census.masks().any(|mask| mask.holds(&one) && mask.holds(&full))
        {
            return None;
        }
        let [ones, fulls] = [&one, &full].map(|wanted| self.census.holders(|value| value == wanted));
        let message = format!("{} use 0 and 1, and {} use 0 and 255", count(ones.len(), "mask"), fulls.len());
        let (fewer, more) = if ones.len() < fulls.len() { (ones, fulls) } else { (fulls, ones) };
        let question = Diagnostic::error(Code::MixedConventions, message)
            .findings(more.iter().take(1).chain(&fewer).chain(more.iter().skip(1)).cloned())
            .fix("if both mark the foreground, set", self.with_classes(2, ["data.labels = [0, [1, 255]]".into()]))
            .fix("if 255 marks unlabelled pixels, set", self.with_classes(2, [self.ignoring(&[&full])]));
        Some(question.into())
    }

    /// Class numbers, beside 255 or a negative value.
    pub(super) fn ask_about_ignore(&self) -> Option<Box<Diagnostic>> {
        let is_marker = |value: &MaskValue| value.as_whole().is_some_and(|id| id < 0 || id == 255 || id == 65535);
        let (markers, ids): (Vec<&MaskValue>, Vec<_>) = self.kept.iter().partition(|value| is_marker(value));
        // Numbers far apart are grey levels, chosen to be visible, and 255 is then just white.
        let is_id = |value: &&MaskValue| value.as_whole().is_some_and(|id| id < 50.max(6 * ids.len() as i64).min(255));
        let is_noise = ids.len() > 32
            && 2 * self.census.major(&ids).len() < ids.len()
            && ids.iter().any(|id| id.number() > Some(200.0));
        if is_noise || !(1..=2).contains(&markers.len()) || ids.len() < 2 || !ids.iter().all(is_id) {
            return None;
        }
        let them = list(&markers);
        let mut ignoring = vec![self.ignoring(&markers)];
        ignoring.extend(match self.wanted() {
            Some(wanted) if wanted >= ids.len() && ids.len() > 2 && counts_from_zero(&ids) => vec![],
            _ if counts_from_zero(&ids) => self.with_classes(ids.len(), []),
            _ => self.as_classes(&ids),
        });
        let question = Diagnostic::error(
            Code::MaybeIgnore,
            format!("the masks hold {}: does {them} mean \"ignore\"?", list(&self.kept)),
        )
        .findings(self.census.holders(is_marker))
        .note(self.found())
        .fix(format!("if {them} marks unlabelled pixels, such as outlines, set"), ignoring);
        let question =
            self.plan.mark_head(question).fix("if it is a class of its own, set", self.as_classes(&self.kept));
        Some(
            if is_exactly(&ids, &[0, 1]) {
                question.fix("if it is foreground, as 1 is, set", self.all_but_zero())
            } else {
                question
            }
            .into(),
        )
    }

    pub(super) fn ask_for_map(&self) -> Box<Diagnostic> {
        let kept = &self.kept[..];
        let has_colours = kept.iter().any(|value| matches!(value, MaskValue::Colour(_)));
        let is_grey = self.census.masks().all(|mask| mask.encoding != Encoding::Palette);
        let may_be_noisy = self.census.is_lossy()
            || has_colours
            || (is_grey && kept.len() > 32)
            || kept.iter().any(|value| value.as_whole().is_none());
        let major = if may_be_noisy { self.census.major(kept) } else { kept.to_vec() };
        let what = if has_colours { "colours" } else { "values" };
        let mut question = Diagnostic::error(
            Code::NeedsLabelMap,
            format!("which of the masks' {} {what} is which class?", kept.len()),
        )
        .findings(self.census.holders(|_| true))
        .note(self.found());
        if let Some(classes) = self.plan.head.classes().filter(|_| !has_colours) {
            question =
                self.plan.mark_head(question).note(format!("as stored, they are not the labels 0 to {}", classes - 1));
        }
        if self.census.is_lossy() {
            question = question
                .note("JPEG changes a mask's values, so that nearby ones can't be told apart: save masks as PNG");
        }
        if (2..=limits::CLASSES).contains(&major.len()) && major.len() < kept.len() {
            let lines = self.as_classes(&major).into_iter().chain([NEAREST.into()]);
            question = question.fix(format!("if {} are the classes, and the rest is noise, set", list(&major)), lines);
        }
        if kept.len() <= if may_be_noisy { 32 } else { limits::CLASSES } {
            question = question.fix("if each is a class, the first being the background, set", self.as_classes(kept));
        }
        question = self.offer_indices(question);
        if kept.len() > 2 && kept.contains(&&MaskValue::whole(0)) {
            question = question.fix("if all that isn't 0 is foreground, set", self.all_but_zero());
        }
        question.help("a list such as [1, 2] merges values into one class, and `data.ignore` leaves values out").into()
    }
}
