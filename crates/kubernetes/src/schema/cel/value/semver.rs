//! A semantic version: parsing and precedence.

use std::cmp::Ordering;

pub struct Semver {
    pub numbers: [i64; 3],
    pub prerelease: String,
}

impl Semver {
    /// The lenient form may have a `v`, leading zeros, and no minor or patch number.
    pub fn parse(text: &str, is_lenient: bool) -> Option<Self> {
        let text = text.strip_prefix('v').filter(|_| is_lenient).unwrap_or(text);
        let (text, build) = text.split_once('+').map_or((text, None), |(text, build)| (text, Some(build)));
        let (core, prerelease) = text.split_once('-').map_or((text, None), |(core, rest)| (core, Some(rest)));
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let is_padded =
            |word: &str| word.len() > 1 && word.starts_with('0') && word.bytes().all(|byte| byte.is_ascii_digit());
        let number = |word: &str| word.parse().ok().filter(|_| is_lenient || !is_padded(word));
        let mut numbers: Vec<i64> = core.split('.').take(4).map(number).collect::<Option<_>>()?;
        if is_lenient && numbers.len() < 3 && prerelease.or(build).is_none() {
            numbers.resize(3, 0);
        }
        let is_sound = build.is_none_or(|build| build.split('.').all(is_word))
            && prerelease.is_none_or(|words| words.split('.').all(|word| is_word(word) && !is_padded(word)));
        is_sound.then_some(Self {
            numbers: numbers.try_into().ok()?,
            prerelease: prerelease.unwrap_or_default().to_owned(),
        })
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        /// Numbers come before words.
        fn words(version: &Semver) -> impl Iterator<Item = std::result::Result<u64, &str>> {
            version.prerelease.split('.').map(|word| word.parse().map_err(|_| word))
        }
        let release = |version: &Self| (version.numbers, version.prerelease.is_empty());
        release(self).cmp(&release(other)).then_with(|| words(self).cmp(words(other)))
    }
}
