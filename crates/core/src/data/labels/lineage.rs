//! Which of an earlier model's classes each class is.

use super::{Class, LabelMap};

impl Class {
    /// Unless Surefoot made its name up.
    fn is_named(&self) -> bool {
        let is_numbered = self.name.strip_prefix("class ").is_some_and(|id| id.parse::<u8>().is_ok());
        !is_numbered && self.name != "foreground"
    }
}

impl LabelMap {
    pub fn has_names(&self) -> bool {
        self.classes[1..].iter().any(Class::is_named)
    }

    /// For each class, the parent's of the same name or, if either has no name, of the same values.
    pub fn places_in(&self, parent: &Self) -> Vec<Option<usize>> {
        let are_binary = self.classes.len() == 2 && parent.classes.len() == 2;
        let find = |is_same: &dyn Fn(&Class) -> bool| Some(1 + parent.classes[1..].iter().position(is_same)?);
        let place = |own: &Class| {
            let by_name = find(&|theirs| theirs.name.to_lowercase() == own.name.to_lowercase());
            let shares_values =
                |theirs: &Class| are_binary || theirs.values.iter().any(|value| own.values.contains(value));
            let by_values = find(&|theirs| !(own.is_named() && theirs.is_named()) && shares_values(theirs));
            if own.is_named() { by_name.or(by_values) } else { by_values.or(by_name) }
        };
        [Some(0)].into_iter().chain(self.classes[1..].iter().map(place)).collect()
    }

    /// The parent's classes in their order, and then the new ones. `None` if this seems to be another task.
    pub fn joined_to(&self, parent: &Self) -> Option<Self> {
        let places = self.places_in(parent);
        let is_related = places[1..].iter().any(Option::is_some) || (self.has_names() && parent.has_names());
        let is_free = |value: &&_| !self.ignore.contains(value) && self.selectors().all(|(_, own)| own != *value);
        let mut classes = Vec::from_iter(parent.classes.iter().map(|class| Class {
            name: class.name.clone(),
            values: class.values.iter().filter(is_free).cloned().collect(),
        }));
        let mut is_taken = vec![false; classes.len()];
        for (own, place) in self.classes.iter().zip(places) {
            match place.filter(|&place| !std::mem::replace(&mut is_taken[place], true)) {
                Some(place) if own.is_named() && !classes[place].is_named() => classes[place] = own.clone(),
                Some(place) => classes[place].values.clone_from(&own.values),
                None => classes.push(own.clone()),
            }
        }
        is_related.then(|| Self { classes, ..self.clone() })
    }
}
