//! The proxy for an address, from the usual variables. ureq's own choice puts `ALL_PROXY` first, where curl puts it last.

use ureq::Proxy;

/// Either spelling counts, and the lower-case one first.
fn variable(name: &str) -> Option<String> {
    [name.to_owned(), name.to_uppercase()].iter().flat_map(std::env::var).find(|value| !value.is_empty())
}

pub fn for_address(address: &str) -> Option<Proxy> {
    let names = if address.starts_with("http://") {
        ["http_proxy", "https_proxy", "all_proxy"]
    } else {
        ["https_proxy", "all_proxy", "http_proxy"]
    };
    let named = names.into_iter().filter_map(variable).find_map(|text| Proxy::new(&text).ok())?;
    // Only a proxy that is built takes exceptions.
    let mut builder = Proxy::builder(named.protocol()).host(named.host()).port(named.port());
    builder = named.username().into_iter().fold(builder, |builder, name| builder.username(name));
    builder = named.password().into_iter().fold(builder, |builder, password| builder.password(password));
    let exceptions = ["no_proxy", "NO_PROXY"].into_iter().flat_map(std::env::var);
    for list in exceptions {
        builder = list.split(',').fold(builder, |builder, host| builder.no_proxy(host.trim()));
    }
    builder.build().ok()
}
