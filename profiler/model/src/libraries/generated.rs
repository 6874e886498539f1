//! Maps the methods that compilers and frameworks generate to those that a person has written.

use std::borrow::Cow;

use super::INDEX;

/// Returns the method that `method` stands for in the source, or `None` if it stands for none. A
/// lambda stands for the method that it is in, and a proxy's method for the one that it overrides.
pub fn written_method(method: &str) -> Option<Cow<'_, str>> {
    let Some((class, name)) = method.rsplit_once('.') else { return Some(method.into()) };
    if INDEX.helper_classes.iter().any(|mark| class.contains(mark)) {
        return None;
    }
    let class_end = INDEX.subclass_marks.iter().filter_map(|mark| class.find(mark)).min();
    // javac writes `lambda$load$0`, Scala `$anonfun$load$1`, and Kotlin `load$lambda$0`.
    let prefixed = ["lambda$", "$anonfun$"].iter().find_map(|it| name.strip_prefix(it));
    let written = prefixed.unwrap_or(name).split('$').next().filter(|it| !it.is_empty());
    Some(match (class_end, written.unwrap_or(name)) {
        (None, written) if written == name => method.into(),
        (end, written) => format!("{}.{written}", &class[..end.unwrap_or(class.len())]).into(),
    })
}

/// Whether an interceptor hands its call on through this method.
pub fn is_handing_on(method: &str) -> bool {
    method.ends_with(".proceed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxies_and_lambdas_stand_for_the_method_in_the_source_and_helpers_for_none() {
        for generated in [
            "shop.Orders.load",
            "shop.Orders$$SpringCGLIB$$0.load",
            "shop.Orders$$EnhancerBySpringCGLIB.load",
            "shop.Orders_Subclass.load$$superforward",
            "shop.Orders_ClientProxy.load",
            "shop.Orders.lambda$load$0",
            "shop.Orders.$anonfun$load$1",
            "shop.Orders.load$lambda$0",
        ] {
            assert_eq!(written_method(generated).as_deref(), Some("shop.Orders.load"));
        }
        for helper in ["shop.Orders$$FastClassBySpringCGLIB.invoke", "shop.Item$HibernateProxy.id"]
        {
            assert_eq!(written_method(helper), None);
        }
        assert_eq!(written_method("shop.Orders$1.run").as_deref(), Some("shop.Orders$1.run"));
    }
}
