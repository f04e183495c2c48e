# Writes the casebook's data and its references. Run it from this folder:
#
#     Rscript make_references.R
#
# Each reference is an estimate with a standard error and degrees of freedom.

suppressMessages({
  library(AER)
  library(clubSandwich)
  library(lme4)
  library(survey)
})

stored <- function(name, table) {
  numbers <- vapply(table, is.double, TRUE)
  table[numbers] <- lapply(table[numbers], signif, 5)
  file <- file.path("data", paste0(name, ".csv"))
  write.csv(table, file, row.names = FALSE, quote = FALSE)
  read.csv(file)
}

from <- function(package, name, table = name) {
  data(list = name, package = package, envir = environment())
  as.data.frame(get(table))
}

references <- list()
keep <- function(case, source, estimate, error, dof) {
  references[[case]] <<- data.frame(case, quantity = names(estimate), estimate, error, dof, source)
}

# The estimates' moves when each unit is really left out: one row a unit.
left_out <- function(estimator, table, unit) {
  whole <- estimator(table)
  do.call(rbind, lapply(unique(unit), function(g) whole - estimator(table[unit != g, ])))
}

# A sum of squares has fewer degrees of freedom if a few of them dominate it.
dof_of_squares <- function(steps) {
  second <- colSums(steps^2)
  2 * second^2 / (colSums(steps^4) - second^2 / nrow(steps))
}

# clubSandwich's CR2 error and Satterthwaite's degrees of freedom, or those of the steps if fewer.
by_cr2 <- function(case, fit, table, names, unit = seq_len(nrow(table))) {
  found <- coef_test(fit(table), "CR2", cluster = unit, coefs = names)
  steps <- left_out(function(rows) coef(fit(rows))[names], table, unit)
  estimate <- setNames(found$beta, names)
  keep(case, "clubSandwich", estimate, found$SE, pmin(found$df, dof_of_squares(steps)))
}

by_refits <- function(case, source, estimator, table, unit = seq_len(nrow(table))) {
  steps <- left_out(estimator, table, unit)
  count <- nrow(steps)
  error <- sqrt(colSums(steps^2) * (count - 1) / count)
  keep(case, source, estimator(table), error, pmin(count - 1, dof_of_squares(steps)))
}

least_squares <- function(formula) function(table) lm(formula, table)

fatalities <- stored("fatalities", with(from("AER", "Fatalities"), data.frame(
  state, year, deaths = 1e4 * fatal / pop, beertax, unemp
)))
by_cr2(
  "two-way fixed effects", least_squares(deaths ~ beertax + unemp + state + factor(year)),
  fatalities, c("beertax", "unemp"), fatalities$state
)

guns <- with(from("AER", "Guns"), data.frame(
  state, year = as.integer(as.character(year)), violent = log(violent), law = +(law == "yes")
))
untreated <- ave(guns$law, guns$state) == 0
guns <- stored("guns", guns[untreated | guns$state %in% c("Florida", "Georgia", "Oregon"), ])
by_cr2(
  "three treated", least_squares(violent ~ law + state + factor(year)), guns, "law", guns$state
)

since <- guns$year - ave(ifelse(guns$law == 1, guns$year, Inf), guns$state, FUN = min)
events <- transform(guns,
  before = +(is.finite(since) & since < -1), first = +(since == 0), second = +(since == 1),
  later = +(since > 1)
)
by_cr2(
  "event study", least_squares(violent ~ before + first + second + later + state + factor(year)),
  events, c("before", "first", "second", "later"), events$state
)

# Each untreated state's own change is a placebo effect. Florida's interval has 4 degrees of freedom.
florida <- guns[!guns$state %in% c("Georgia", "Oregon"), ]
change <- drop(tapply(florida$violent, list(florida$state, florida$year >= 1988), mean) %*% c(-1, 1))
placebos <- change[sort(unique(florida$state)) != "Florida"]
effect <- coef(lm(violent ~ law + state + factor(year), florida))["law"]
for (case in c("one treated", "one treated, pooled")) {
  keep(case, "placebos", effect, sd(placebos) * sqrt(1 + 1 / length(placebos)), 4)
}

seatbelts <- stored("seatbelts", with(as.data.frame(Seatbelts), data.frame(
  time = 1:192, month = month.abb, drivers = log(drivers), petrol = log(PetrolPrice), law
)))
# The equal-weighted cosine estimator on the leave-one-out steps, by dense matrices.
series <- lm(drivers ~ time + petrol + law + month, seatbelts)
rank <- floor(0.4 * 192^(2 / 3))
cosines <- sqrt(2 / rank) * cos(pi * outer(1:rank, (1:192 - 0.5) / 192))
columns <- model.matrix(series)
names <- c("time", "petrol", "law")
solving <- solve(crossprod(columns), t(columns))
rule <- sapply(names, function(name) {
  root <- cosines %*% (solving[name, ] / (1 - hatvalues(series)) * (diag(192) - columns %*% solving))
  gram <- tcrossprod(root)
  bias <- sum(diag(gram)) / sum(solving[name, ]^2)
  c(sqrt(sum((cosines %*% dfbeta(series)[, name])^2) / bias), sum(diag(gram))^2 / sum(gram^2))
})
keep("interrupted series", "lm, left out", coef(series)[names], rule[1, ], rule[2, ])

awards <- subset(from("clubSandwich", "AchievementAwardsRCT"), year == "2001" & sex == "Girl")
awards <- stored("awards", with(awards, data.frame(
  school = school_id, passed = Bagrut_status, treated, siblings
)))
by_refits(
  "cluster trial", "glm, left out",
  function(table) coef(glm(passed ~ treated + siblings, binomial, table))[-1], awards, awards$school
)

schools <- stored("api", from("survey", "api", "apistrat")[c("stype", "pw", "api00", "ell", "meals")])
design <- svydesign(~1, strata = ~stype, weights = ~pw, data = schools)
survey <- svyglm(api00 ~ ell + meals, design)
keep("survey", "survey", coef(survey)[-1], SE(survey)[-1], degf(design))

epilepsy <- stored("epilepsy", with(from("MASS", "epil"), data.frame(
  subject, seizures = y, treated = +(trt == "progabide"), base = lbase, visit = period
)))
by_refits("multilevel counts", "lme4, left out", function(table) {
  fixef(suppressWarnings(glmer(seizures ~ treated + base + visit + (1 | subject), table, poisson)))[-1]
}, epilepsy, epilepsy$subject)

sleep <- stored("sleep", with(sleepstudy, data.frame(subject = Subject, reaction = Reaction, days = Days)))
by_refits(
  "missing random slope", "lme4, left out",
  function(table) fixef(lmer(reaction ~ days + (1 | subject), table))[-1], sleep, sleep$subject
)

eyes <- stored("eyes", with(from("survival", "diabetic"), data.frame(
  patient = id, years = time / 12, blind = status, treated = trt, risk
)))
by_refits("survival", "survival, left out", function(table) {
  coef(survreg(Surv(years, blind) ~ treated + risk, table, dist = "exponential"))[-1]
}, eyes, eyes$patient)

assay <- stored("dnase", with(subset(DNase, as.integer(Run) <= 5), data.frame(dose = conc, density)))
by_refits("dose curve", "nls, left out", function(table) {
  coef(nls(density ~ base + top * dose / (dose + half), table, list(base = 0, top = 2, half = 4)))
}, assay)

quine <- stored("quine", with(from("MASS", "quine"), data.frame(
  days = Days, male = +(Sex == "M"), slow = +(Lrn == "SL")
)))
by_refits(
  "overdispersed counts", "glm, left out",
  function(table) coef(glm(days ~ male + slow, poisson, table))[-1], quine
)

grunfeld <- stored("grunfeld", from("AER", "Grunfeld")[c("firm", "invest", "value", "capital")])
by_cr2(
  "eleven firms", least_squares(invest ~ value + capital), grunfeld, c("value", "capital"),
  grunfeld$firm
)

stack <- stored("stackloss", setNames(stackloss, c("air", "water", "acid", "loss")))
by_cr2("stack loss", least_squares(loss ~ air + water + acid), stack, c("air", "water", "acid"))

spending <- stored("spending", with(na.omit(from("sandwich", "PublicSchools")), data.frame(
  spending = Expenditure, income = Income / 1e4
)))
by_cr2("school spending", least_squares(spending ~ income), spending, "income")

stars <- stored("stars", setNames(from("robustbase", "starsCYG"), c("temperature", "light")))
by_cr2("giant stars", least_squares(light ~ temperature), stars, "temperature")

every <- do.call(rbind, references)
every[3:5] <- lapply(every[3:5], signif, 5)
write.csv(every, "references.csv", row.names = FALSE)

# This table is for a notebook, and has no references.
invisible(stored("births", with(MASS::birthwt, data.frame(
  grams = bwt, smoked = smoke, age, pounds = lwt, race = c("white", "black", "other")[race]
))))
