//! Which modules of a crate name which others, and the circles among siblings.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Expr, Item, Token, UseTree};

/// The segments of a path. A module's is from the crate's root.
type Segments = Vec<String>;
type Graph = BTreeMap<Segments, BTreeSet<Segments>>;

/// Ends the search through globs that import each other.
const MAX_HOPS: usize = 8;

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    /// By the name that each gets here.
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// Every path in its imports and its code.
    paths: BTreeSet<Segments>,
}

impl Module {
    fn import(&mut self, mut path: Segments, tree: &UseTree) {
        let (ident, rename) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.import(path, &it.tree);
            }
            UseTree::Group(it) => {
                return it.items.iter().for_each(|it| self.import(path.clone(), it));
            }
            UseTree::Glob(_) => {
                self.paths.insert(path.clone());
                return self.globs.push(path);
            }
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((ident != "self").then(|| ident.to_string()));
        self.imports.insert(rename.or(path.last().cloned()).unwrap(), path.clone());
        self.paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
        // A lone name in lower case may be a variable.
        if segments.len() > 1 || segments[0].starts_with(char::is_uppercase) {
            self.paths.insert(segments);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let arguments = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
        arguments.iter().flatten().for_each(|it| self.visit_expr(it));
        visit::visit_macro(self, call);
    }
}

#[derive(Default)]
struct Modules(BTreeMap<Segments, Module>);

impl Modules {
    /// `folder` holds the files of the module's children.
    fn add(&mut self, at: Segments, items: &[Item], folder: &Path) {
        let mut module = Module::default();
        for item in items {
            let Item::Mod(child) = item else {
                module.defined.extend(name_of(item));
                module.visit_item(item);
                continue;
            };
            if child.attrs.iter().any(is_cfg_test) {
                continue;
            }
            let name = child.ident.to_string();
            let (path, own) = ([&at[..], std::slice::from_ref(&name)].concat(), folder.join(&name));
            match (&child.content, own.with_extension("rs")) {
                (Some((_, items)), _) => self.add(path, items, &own),
                (None, file) if file.exists() => self.add(path, &parse(&file), &own),
                (None, _) => self.add(path, &parse(&own.join("mod.rs")), &own),
            }
        }
        self.0.insert(at, module);
    }

    /// The path from the root at which `path`, written in the module `from`, is defined. `None` if
    /// it is not of this crate.
    fn resolve(&self, from: &[String], path: &[String], hops: usize) -> Option<Segments> {
        let (Some(module), [first, rest @ ..]) = (self.0.get(from), path) else {
            return Some(from.into());
        };
        let hops_left = hops.checked_sub(1)?;
        let child = [from, std::slice::from_ref(first)].concat();
        let next = match first.as_str() {
            "crate" => Vec::new(),
            "self" => from.into(),
            "super" => from.split_last()?.1.into(),
            _ if self.0.contains_key(&child) || module.defined.contains(first) => child,
            _ => match module.imports.get(first) {
                Some(import) => self.resolve(from, import, hops_left)?,
                None => module.globs.iter().filter(|glob| glob[0] != *first).find_map(|glob| {
                    let source = self.resolve(from, glob, hops_left)?;
                    self.0.get(&source).and(self.resolve(&source, &path[..1], hops_left))
                })?,
            },
        };
        self.resolve(&next, rest, hops)
    }

    /// An edge leads from a module to each sibling that it, or a descendant, names.
    fn siblings(&self) -> Graph {
        let mut graph = Graph::new();
        for (from, module) in &self.0 {
            // A module on the way counts too: what a macro defines in it cannot be resolved.
            let prefixes = module.paths.iter().flat_map(|it| (1..=it.len()).map(|len| &it[..len]));
            for to in prefixes.filter_map(|path| self.resolve(from, path, MAX_HOPS)) {
                let level = from.iter().zip(&to).position(|(a, b)| a != b);
                if let Some(level) = level.filter(|&level| self.0.contains_key(&to[..=level])) {
                    graph.entry(from[..=level].into()).or_default().insert(to[..=level].into());
                }
            }
        }
        graph
    }
}

fn parse(file: &Path) -> Vec<Item> {
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}")).items
}

fn is_cfg_test(attribute: &syn::Attribute) -> bool {
    attribute.path().is_ident("cfg")
        && attribute.parse_args::<syn::Ident>().is_ok_and(|it| it == "test")
}

fn name_of(item: &Item) -> Option<String> {
    let ident = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Macro(it) => it.ident.as_ref()?,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    };
    Some(ident.to_string())
}

/// The modules on the shortest way from `start` back to itself, beginning with it.
fn shortest_circle<'a>(graph: &'a Graph, start: &'a Segments) -> Option<Vec<&'a Segments>> {
    let (mut ways, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(way) = ways.pop_front() {
        for next in graph.get(way[way.len() - 1]).into_iter().flatten() {
            if next == start {
                return Some(way);
            } else if seen.insert(next) {
                ways.push_back([&way[..], &[next]].concat());
            }
        }
    }
    None
}

/// The shortest circle through each module that is in one, such as `a -> b -> a`.
pub fn circles(root: &Path) -> Vec<String> {
    let mut modules = Modules::default();
    modules.add(Vec::new(), &parse(root), root.parent().unwrap());
    let graph = modules.siblings();
    let describe = |mut circle: Vec<&Segments>| {
        let first = (0..circle.len()).min_by_key(|&index| circle[index]).unwrap();
        circle.rotate_left(first);
        circle.push(circle[0]);
        Vec::from_iter(circle.iter().map(|module| module.join("::"))).join(" -> ")
    };
    let all = graph.keys().filter_map(|start| shortest_circle(&graph, start)).map(describe);
    BTreeSet::from_iter(all).into_iter().collect()
}
