//! The client's keys, region and endpoint, from where Amazon's own tools take them: the `AWS_`
//! variables, and below those a profile in `~/.aws`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ini::{Ini, ParseOption};
use object_store::aws::AmazonS3Builder;

/// By the name of the variable.
type Settings = BTreeMap<String, String>;

const KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
/// Ways to get keys that the client lacks. It must not go on to the machine's own role instead.
const UNSUPPORTED: [&str; 4] = ["role_arn", "credential_process", "sso_session", "sso_start_url"];

/// No error shows a value.
pub(crate) fn from_environment() -> Result<AmazonS3Builder, String> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let settings = gather(variables, &std::env::home_dir().unwrap_or_default())?;
    let known =
        settings.into_iter().filter_map(|it| Some((it.0.to_lowercase().parse().ok()?, it.1)));
    Ok(known.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value)))
}

fn gather(
    variables: impl Iterator<Item = (String, String)>,
    home: &Path,
) -> Result<Settings, String> {
    // A secret that was saved to a file often ends in a newline.
    let trimmed = variables.map(|(name, value)| (name, value.trim().to_owned()));
    let mut settings =
        Settings::from_iter(trimmed.filter(|it| it.0.starts_with("AWS_") && !it.1.is_empty()));
    let profile = profile(&settings, home)?;
    if !["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"]
        .iter()
        .any(|it| settings.contains_key(*it))
    {
        if let Some(key) = UNSUPPORTED.iter().find(|it| profile.contains_key(**it)) {
            return Err(format!(
                "the AWS profile uses {key}, which is not supported; set AWS_ACCESS_KEY_ID and \
                 AWS_SECRET_ACCESS_KEY"
            ));
        }
        settings.extend(
            KEYS.iter().filter_map(|it| Some((it.to_uppercase(), profile.get(*it)?.clone()))),
        );
    }
    for (variable, key) in [("AWS_DEFAULT_REGION", "region"), ("AWS_ENDPOINT_URL", "endpoint_url")]
    {
        if let Some(value) = profile.get(key) {
            settings.entry(variable.into()).or_insert_with(|| value.clone());
        }
    }
    // The client would panic on these, as it puts them in a header or a URL.
    let is_sent =
        |name: &str| ["KEY_ID", "TOKEN", "REGION", "PAYER"].iter().any(|it| name.ends_with(it));
    let is_plain = |value: &str| value.bytes().all(|byte| byte.is_ascii_graphic());
    match settings.iter().find(|(name, value)| is_sent(name) && !is_plain(value)) {
        Some((name, _)) => {
            Err(format!("{name} has a space or a character that is not ASCII; correct it"))
        }
        None => Ok(settings),
    }
}

/// The keys of the profile in use, from both files.
fn profile(settings: &Settings, home: &Path) -> Result<Settings, String> {
    let name = settings.get("AWS_PROFILE").map_or("default", String::as_str);
    let in_config = if name == "default" { name.into() } else { format!("profile {name}") };
    let mut profile = Settings::new();
    for (variable, file, section) in [
        ("AWS_CONFIG_FILE", "config", in_config.as_str()),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", name),
    ] {
        let path =
            settings.get(variable).map_or_else(|| home.join(".aws").join(file), PathBuf::from);
        if settings.contains_key(variable) || path.exists() {
            let options = ParseOption { enabled_escape: false, ..ParseOption::default() };
            let ini = Ini::load_from_file_opt(&path, options).map_err(|error| match error {
                ini::Error::Io(cause) => format!("cannot read {}: {cause}", path.display()),
                ini::Error::Parse(at) => format!("correct line {} of {}", at.line, path.display()),
            })?;
            let keys = ini.section(Some(section)).into_iter().flatten();
            profile.extend(keys.map(|(key, value)| (key.to_lowercase(), value.to_owned())));
        }
    }
    match profile.is_empty() && name != "default" {
        true => Err(format!(
            "there is no profile {name:?} in {:?}; correct AWS_PROFILE",
            home.join(".aws")
        )),
        false => Ok(profile),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gathered(variables: &[(&str, &str)]) -> Result<String, String> {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join(".aws");
        std::fs::create_dir(&folder).unwrap();
        let credentials = "\u{feff}[default]\r\naws_access_key_id = A \r\naws_secret_access_key=a/b+c=\r\n\
                           # another\r\n[prod]\r\nAWS_ACCESS_KEY_ID=B\r\naws_secret_access_key=b";
        let config = "[profile prod]\nregion = eu-west-1\ns3 =\n  max_concurrent_requests = 20\n\
                      [profile sso]\nsso_session = mine\n";
        std::fs::write(folder.join("credentials"), credentials).unwrap();
        std::fs::write(folder.join("config"), config).unwrap();
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        Ok(Vec::from_iter(gather(variables, home.path())?.into_values()).join(" "))
    }

    #[test]
    fn variables_come_before_the_profile() {
        assert_eq!(gathered(&[("PATH", "/bin")]).unwrap(), "A a/b+c=");
        assert_eq!(gathered(&[("AWS_PROFILE", "prod")]).unwrap(), "B eu-west-1 prod b");
        let own =
            [("AWS_ACCESS_KEY_ID", "C\n"), ("AWS_SECRET_ACCESS_KEY", " c\r\n"), ("AWS_REGION", "")];
        assert_eq!(gathered(&own).unwrap(), "C c");
    }

    #[test]
    fn what_cannot_work_is_named_and_not_shown() {
        for (variable, value, words) in [
            ("AWS_PROFILE", "prd", "no profile \"prd\""),
            ("AWS_PROFILE", "sso", "uses sso_session"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/nowhere", "cannot read /nowhere"),
            ("AWS_ACCESS_KEY_ID", "hunter\n2", "AWS_ACCESS_KEY_ID has"),
        ] {
            let error = gathered(&[(variable, value)]).unwrap_err();
            assert!(error.contains(words) && !error.contains("hunter"), "{error}");
        }
    }
}
